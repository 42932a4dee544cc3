// The metadata that says which unit a file was written for, so that compressing or splitting it keeps its forms.
#pragma once

#include "export/module.h"

namespace transom {

void record_unit(std::optional<Unit> unit, Metadata& metadata);
std::optional<Unit> unit_in(const Metadata& metadata);

}  // namespace transom
