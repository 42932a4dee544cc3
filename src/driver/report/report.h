#pragma once

#include <optional>
#include <string>

#include "transom/report.h"

// Sentences that the text of a report and its page share.
namespace transom {

/// Only all is 100%.
std::string percent(double share);

/// "model.py:41", without the folders.
std::string file_and_line(std::string_view line);

/// "99.9% of the weights and 97% of the ops are float16"
std::string in_words(const HalfShare& share);

/// "1.5 MB"
std::string in_units(uint64_t bytes);

/// The largest error of the translation, if that was checked apart from the precision.
std::optional<double> translation_error(const Report& report);

}  // namespace transom
