#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace transom {

/// One run of both models on the same inputs.
struct Check {
  enum class Outcome : uint8_t { passed, failed, not_run };

  /// "default", "smallest", "awkward", or "given" for the sizes of the user's samples.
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
};

/// A source op that stays in fp32 in an fp16 model.
struct KeptOp {
  /// Its name, module path and source line.
  std::string place;
  /// "overflow", "underflow", "drift" or "selected".
  std::string reason;
};

struct Report {
  /// "Core ML for iOS 15, fp16". Empty if nothing was converted.
  std::string target;
  /// Whether no version was asked for, and the oldest possible one was taken.
  bool chose_oldest_target = false;
  bool device_rules_checked = false;
  std::vector<Check> checks;
  std::vector<KeptOp> kept_in_fp32;
  std::vector<std::string> warnings;

  /// Whether some check passed and none failed.
  bool verified() const;
  std::string str() const;
  std::string json() const;
};

}  // namespace transom
