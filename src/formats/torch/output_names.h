#pragma once

#include <set>
#include <string>
#include <vector>

#include "support/text.h"

namespace transom::torch {

/// Names outputs after their place in the model's nested result: `logits`, `states_1`, or `output_0` in a plain tuple.
class OutputNamer {
 public:
  explicit OutputNamer(const std::vector<std::string>& input_names) : taken_(input_names.begin(), input_names.end()) {}

  /// `path` holds the keys, fields and positions from the outside in.
  std::string name(std::vector<std::string> path) {
    if (path.empty() || parse_integer(path[0])) path.insert(path.begin(), "output");
    std::string name = to_identifier(join(path, "_"));
    while (!taken_.insert(name).second) name += "_out";
    return name;
  }

 private:
  std::set<std::string> taken_;
};

}  // namespace transom::torch
