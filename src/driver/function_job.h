#pragma once

#include "driver/convert.h"
#include "driver/half_precision.h"
#include "driver/interface.h"

namespace transom {

/// One function on its way into a file: it is read and adapted, gives the writer its hooks, and checks what was
/// written.
class FunctionJob {
 public:
  /// `file` is the source as it was read with the options' `input_requests`. Both references have to outlive this.
  FunctionJob(const FunctionSource& source, ModelFile file, const Format& target);
  FunctionJob(const FunctionJob&) = delete;
  FunctionJob& operator=(const FunctionJob&) = delete;

  const FunctionSource& source() const { return source_; }
  /// Starts an attempt, of which `report` then tells.
  FunctionToWrite start_writing();
  void finish_writing();
  /// Reads its functions back, and checks them. Returns whether calibration has found a better way to write them.
  bool check(const ModelSource& written, bool is_one_of_several);

  const std::vector<NamedTensors>& samples() const { return model_.samples; }
  const Report& report() const { return report_; }
  /// After `check`.
  std::string page(const std::filesystem::path& written, const Report& whole);

 private:
  void show(std::string_view pass, const Graph& graph);
  void add(Findings findings, const std::string& function);
  Findings simulate_engine(const Program& written, const Bindings& sizes);
  ModelFile read_back(const ModelSource& written, const std::string& function);

  const FunctionSource& source_;
  const Format& target_;
  Adapted model_;
  /// What is known before anything is written.
  Report first_report_;
  Report report_;
  std::optional<Verifier> verifier_;
  std::optional<SafeNarrowing> narrowing_;
  std::vector<std::string> passes_seen_;
  std::optional<ModelFile> written_;
};

}  // namespace transom
