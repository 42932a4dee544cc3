#include "driver/report/module_groups.h"

#include <algorithm>
#include <map>
#include <set>

#include "support/text.h"

namespace transom {
namespace {

/// "7", or "{0-2,5}".
std::string as_ranges(const std::set<int64_t>& numbers) {
  if (numbers.size() == 1) return std::to_string(*numbers.begin());
  std::vector<std::string> ranges;
  for (auto first = numbers.begin(); first != numbers.end();) {
    int64_t last = *first;
    auto next = std::next(first);
    for (; next != numbers.end() && *next - 1 == last; ++next) last = *next;
    ranges.push_back(last == *first ? std::to_string(last) : fmt::format("{}-{}", *first, last));
    first = next;
  }
  return "{" + join(ranges, ",") + "}";
}

std::vector<std::string_view> without_numbers(std::string_view module) {
  std::vector<std::string_view> parts = split(module, ".");
  std::ranges::replace_if(
      parts, [](std::string_view part) { return parse_integer(part).has_value(); }, "");
  return parts;
}

std::string name_of(const std::vector<const KeptOp*>& ops) {
  if (ops[0]->module.empty()) return "the model itself";
  const std::vector<std::string_view> first = split(ops[0]->module, ".");
  std::vector<std::string> parts(first.begin(), first.end());
  for (size_t i = 0; i < parts.size(); ++i) {
    std::set<int64_t> numbers;
    for (const KeptOp* op : ops) {
      if (const auto number = parse_integer(split(op->module, ".")[i])) numbers.insert(*number);
    }
    if (!numbers.empty()) parts[i] = as_ranges(numbers);
  }
  return join(parts, ".");
}

std::string distinct(const std::vector<const KeptOp*>& ops, std::string KeptOp::*member) {
  std::vector<std::string_view> found;
  for (const KeptOp* op : ops) {
    if (std::ranges::count(found, op->*member) == 0) found.emplace_back(op->*member);
  }
  return join(found);
}

}  // namespace

std::string ModuleGroup::reasons() const { return distinct(ops, &KeptOp::reason); }

std::string ModuleGroup::op_names() const { return replace_all(distinct(ops, &KeptOp::op), "aten.", ""); }

std::vector<ModuleGroup> group_by_module(const std::vector<KeptOp>& ops) {
  std::vector<ModuleGroup> groups;
  std::map<std::vector<std::string_view>, size_t> positions;
  for (const KeptOp& op : ops) {
    const auto [entry, is_new] = positions.try_emplace(without_numbers(op.module), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].ops.push_back(&op);
  }
  for (ModuleGroup& group : groups) group.name = name_of(group.ops);
  return groups;
}

}  // namespace transom
