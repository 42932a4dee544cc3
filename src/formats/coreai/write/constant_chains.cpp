#include "formats/coreai/write/constant_chains.h"

#include <algorithm>
#include <cmath>

#include "tensor/cast.h"

namespace transom::coreai {
namespace {

/// A larger constant is a weight, which is not read for this.
constexpr int64_t kLargestRead = 1 << 16;
constexpr std::string_view kSeenThrough[] = {"reshape",   "expand_dims",  "shrink_dims",
                                             "transpose", "broadcast_to", "slice"};

bool is_float(Element element) { return transom::is_float(traits_of(element).dtype); }

}  // namespace

ConstantChains::Strains ConstantChains::strains_of(const Tensor& elements, Element element) {
  if (!is_float(element)) return {};
  const bool is_half = element == Element::f16;
  if (elements.size() > kLargestRead) return {.in_sum = 0, .in_product = is_half ? 1.0 : 0.0};
  const double precision = is_half ? 10 : 23;
  const double exponents = is_half ? 14 : 126;
  Strains strains;
  for (const double number : to_doubles(elements)) {
    if (number == 0) continue;
    const double exponent = std::log2(std::abs(number));
    strains.in_sum = std::max(strains.in_sum, exponent / precision);
    strains.in_product = std::max(strains.in_product, std::abs(exponent) / exponents);
  }
  return strains;
}

std::optional<std::pair<ConstantChains::Link, size_t>> ConstantChains::link_of(const Operation& op,
                                                                               const Function& function) const {
  const std::string name = replace_all(op.name, "broadcasting_", "");
  if (name != "add" && name != "sub" && name != "mul" && name != "divide") return std::nullopt;
  const size_t variable = constants_.contains(op.operands[0]) ? 1 : 0;
  const auto constant = constants_.find(op.operands[1 - variable]);
  if (constant == constants_.end()) return std::nullopt;
  if (name == "add" || name == "sub") return std::pair(Link{Kind::sum, constant->second.in_sum}, variable);
  const bool truncates = name == "divide" && !is_float(function.types[op.operands[0]].element);
  return std::pair(Link{Kind::product, truncates ? 1 : constant->second.in_product}, variable);
}

std::optional<size_t> ConstantChains::endangered(const Operation& op, const Function& function) const {
  const auto own = link_of(op, function);
  if (!own) return std::nullopt;
  const auto [link, variable] = *own;
  const auto before = chains_.find(op.operands[variable]);
  const bool is_merged = before != chains_.end() && before->second.kind == link.kind;
  return is_merged && before->second.strain + link.strain >= 1 ? std::optional(variable) : std::nullopt;
}

void ConstantChains::record(const Operation& op, const Function& function) {
  if (op.results.size() != 1) return;
  const ValueId result = op.results[0];
  const auto is_constant = [&](ValueId operand) { return constants_.contains(operand); };
  if (op.name == "constant") {
    constants_[result] = strains_of(op.data.elements, function.types[result].element);
  } else if (!op.operands.empty() && std::ranges::all_of(op.operands, is_constant)) {
    constants_[result] = constants_.at(op.operands[0]);
  } else if (auto own = link_of(op, function)) {
    auto& [link, variable] = *own;
    const auto before = chains_.find(op.operands[variable]);
    if (before != chains_.end() && before->second.kind == link.kind) link.strain += before->second.strain;
    chains_.emplace(result, link);
  } else if (std::ranges::count(kSeenThrough, op.name) > 0 && chains_.contains(op.operands[0])) {
    chains_.emplace(result, chains_.at(op.operands[0]));
  }
}

}  // namespace transom::coreai
