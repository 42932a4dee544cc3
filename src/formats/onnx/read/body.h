#pragma once

#include <string_view>
#include <vector>

#include "io/proto.h"

namespace transom::onnx {

using NameList = std::vector<std::string_view>;

/// A graph or a function, in the form that both share. It points into the file.
struct Body {
  /// Those of `kept` that it computes stay, whether or not the outputs depend on them.
  static Body of_graph(const ProtoReader& proto, int depth = 0, const NameList& kept = {});
  static Body of_function(const ProtoReader& proto);

  NameList inputs;
  NameList outputs;
  /// Only those that the outputs depend on, each after the ones that it reads. A file may have them in any order.
  std::vector<ProtoReader> nodes;
  /// Likewise only those that are used.
  std::vector<ProtoReader> initializers;
  std::vector<ProtoReader> sparse_initializers;
  /// The names that it takes from the graphs around it.
  NameList captures;
};

std::string_view initializer_name(const ProtoReader& proto);
std::string_view sparse_initializer_name(const ProtoReader& proto);

}  // namespace transom::onnx
