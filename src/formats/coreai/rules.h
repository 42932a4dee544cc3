#pragma once

#include "formats/coreai/asset.h"
#include "formats/violation.h"

namespace transom::coreai {

/// The forms in an asset that have failed on devices, one entry for each rule and kind. docs/coreai.md lists the rules.
std::vector<Violation> check_rules(const Asset& asset);

}  // namespace transom::coreai
