#pragma once

#include <string>
#include <vector>

namespace transom {

/// Where a function is predicted to run, by published rules. Nothing of it is measured on a device.
struct Placement {
  /// The ops that leave the Neural Engine for one reason, in one module.
  struct Departure {
    /// Such as "P4". docs/neural-engine.md lists the rules.
    std::string rule;
    std::string reason;
    std::string cure;
    /// The generations that it applies to, such as "M1 to M3". Empty for all.
    std::string chips;
    int count = 0;
    /// Whether it costs more than some preparation on the CPU: it takes a product with it, or lies between two.
    bool matters = false;
    /// The first of the ops. Any part may be empty.
    std::string op;
    std::string module;
    std::string line;
  };

  struct Chip {
    std::string name;
    /// The stretches on the Neural Engine that hold products, with other ops between them.
    int regions = 0;
    /// Of the multiply-adds.
    double share = 0;
  };

  std::string function;
  /// From the oldest generation to the newest.
  std::vector<Chip> chips;
  /// The share of the multiply-adds with weights that are convolutions, which the Neural Engine runs best.
  double convolution_share = 0;
  /// Those that matter come first.
  std::vector<Departure> leaves;

  std::string str() const;
};

}  // namespace transom
