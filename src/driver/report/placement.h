#pragma once

#include "transom/placement.h"

namespace transom {

std::string placement_text(const std::vector<Placement>& placements);
std::string placement_html(const std::vector<Placement>& placements);

}  // namespace transom
