#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "transom/options.h"
#include "transom/placement.h"

namespace transom {

/// These mean what they do in `ConvertOptions`.
struct InspectOptions {
  std::vector<InputSpec> inputs;
  std::vector<SizeSpec> sizes;
  /// Whether to print the graph.
  bool with_graph = false;
  /// Of a model with several. If empty, its default.
  std::string function;
};

/// An input or an output. A size that varies is an expression, such as "2*H".
struct Port {
  std::string name;
  DType dtype;
  std::vector<AxisSpec> shape;
};

/// What `transom inspect` shows.
struct Inspection {
  struct Target {
    /// "Core ML", and its key in JSON, "coreml".
    std::string name;
    std::string key;
    /// What keeps the model out of it, one line each.
    std::vector<std::string> blockers;
  };

  std::string format;
  /// The default first. All that follows is about one of them.
  std::vector<std::string> functions;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<SizeSpec> sizes;
  std::vector<std::string> guards;
  std::map<std::string, int> op_counts;
  /// With compressed weights counted as dense.
  uint64_t weight_bytes = 0;
  std::vector<Target> targets;
  std::vector<std::string> broken_rules;
  std::vector<std::string> warnings;
  /// Of an ML Program or a Core AI model.
  std::optional<Placement> placement;
  /// The text form.
  std::string graph;

  /// Why the file is refused, although its broken rules can be shown. Usually empty.
  std::string refusal;

  std::string str() const;
  std::string json() const;
};

Inspection inspect(const std::filesystem::path& path, const InspectOptions& options = {});

struct SupportedOps {
  std::vector<std::string> names;
  /// The same under headings, where they have any.
  std::vector<std::pair<std::string, std::vector<std::string>>> families;
};

/// The ops that can be read, of one of `op_sets`, such as "torch" or "onnx".
SupportedOps supported_ops(std::string_view op_set);
std::vector<std::string> op_sets();

}  // namespace transom
