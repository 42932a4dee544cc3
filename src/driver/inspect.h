#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "import/inputs.h"
#include "ir/type.h"

namespace transom {

/// What `transom inspect` shows.
struct Inspection {
  struct Port {
    std::string name;
    Type type;
  };
  struct Size {
    Dim symbol;
    std::optional<int64_t> usual;
  };

  std::string format;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Size> sizes;
  std::vector<std::string> guards;
  std::map<std::string, int> op_counts;
  uint64_t weight_bytes = 0;
  std::vector<std::string> coreml_blockers;
  std::vector<std::string> neural_network_blockers;
  std::vector<std::string> onnx_blockers;
  std::vector<std::string> broken_rules;
  std::vector<std::string> warnings;
  /// The text form.
  std::string graph;

  /// Why the file is refused, although its broken rules can be shown. Usually empty.
  std::string refusal;

  std::string str() const;
  std::string json() const;
};

Inspection inspect(const std::filesystem::path& path, const InputRequests& requests, bool with_graph);

}  // namespace transom
