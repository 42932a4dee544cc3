#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "transom/compression.h"
#include "transom/placement.h"

namespace transom {

/// One run of both models on the same inputs.
struct Check {
  enum class Outcome : uint8_t { passed, failed, not_run };
  /// The step of a conversion at which the results came to differ.
  enum class Fault : uint8_t { none, capture, translation, precision };

  /// What it tries, such as "default", "largest" or "loud". docs/verification.md lists the kinds.
  std::string kind;
  /// "H = 64, W = 96". Empty if the model has only fixed sizes.
  std::string sizes;
  /// Where the inputs came from.
  std::string samples;
  /// What gave the expected results: "PyTorch" itself, or "the source" as Transom runs it.
  std::string reference = "the source";
  Outcome outcome = Outcome::not_run;
  /// The worst output's relative error, and the limit. docs/verification.md defines them.
  double error = 0;
  double tolerance = 0;
  /// Why it failed or did not run, with the first op that diverges.
  std::string detail;
  /// For a file in fp16, the error of the same graph in fp32, which has to meet fp32's limit.
  std::optional<double> translation_error;
  Fault fault = Fault::none;
};

/// A source op that stays in fp32 in an fp16 model.
struct KeptOp {
  /// Its name, module path and source line.
  std::string place;
  /// One word, such as "overflow" or "angle". docs/converting.md lists the reasons.
  std::string reason;
  /// The parts of `place`. Any may be empty.
  std::string op;
  std::string module;
  std::string line;
};

/// How much of an fp16 model really is float16, from 0 to 1.
struct HalfShare {
  /// Of the elements of its float weights.
  double weights = 0;
  /// Of its ops that compute floats.
  double ops = 0;
};

struct Report {
  /// "Core ML for iOS 15, fp16". Empty if nothing was converted.
  std::string target;
  /// Whether no version was asked for, and the oldest possible one was taken.
  bool chose_oldest_target = false;
  bool device_rules_checked = false;
  std::vector<Check> checks;
  std::vector<KeptOp> kept_in_fp32;
  /// What the user may have to act on, in whole sentences.
  std::vector<std::string> warnings;
  /// What the inputs must meet, such as "length must be a multiple of 8".
  std::vector<std::string> conditions;
  /// Empty unless the model was converted to fp16.
  std::optional<HalfShare> float16;
  /// For an ML Program or Core AI: one for each function, the default first.
  std::vector<Placement> placements;
  /// If the model was compressed, which follows the checks.
  std::optional<CompressionReport> compression;

  /// Whether some check passed and none failed.
  bool verified() const;
  std::string str() const;
  std::string json() const;
};

}  // namespace transom
