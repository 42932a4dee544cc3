#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace transom::coreml {

/// What a device asks of one parameter of an op.
struct ParameterRule {
  enum class Types : uint8_t { unchecked, any, numbers, floats, ints, bools };

  std::string_view name;
  /// Parameters of the kinds `any`, `numbers` and `floats` share one dtype within an op.
  Types types = Types::unchecked;
  /// May be left out. A parameter that only has a default may not: devices do not supply it.
  bool optional = false;
  bool constant = false;
};

/// The parameters of an op at a specification version. Empty if the op is not one that Transom writes or reads.
std::vector<ParameterRule> signature_of(std::string_view op, int version);

}  // namespace transom::coreml
