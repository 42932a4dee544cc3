#pragma once

#include "io/json.h"
#include "transom/options.h"
#include "transom/training.h"

namespace transom {

/// The plain options of a conversion, which cross from Python as JSON with the members' own names.
compression::Goal goal_in(const Json& json);
ConvertOptions options_in(const Json& json);
/// Those of a training session, likewise.
TrainingOptions training_options_in(const Json& json);
std::vector<Optimizer> optimizers_in(const Json& list);

}  // namespace transom
