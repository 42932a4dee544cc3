#include "formats/coreai/bytecode/schema.h"

#include <algorithm>

#include "formats/coreai/asset.h"

namespace transom::coreai::bytecode {
namespace {

std::string_view group_of(std::string_view op) {
  constexpr std::string_view kDataflow[] = {"graph",        "invoke",     "output",      "yield",
                                            "create_token", "join_token", "read_handle", "write_handle"};
  if (std::ranges::count(kDataflow, op) > 0) return "dataflow.";
  if (is_control_flow(op) || op == "condition") return "controlflow.";
  return is_high_level(op) ? "" : "primitive.";
}

bool has_second_version(std::string_view op) {
  constexpr std::string_view kOps[] = {
      "blockwise_shift_scale", "dequantize", "get_shape", "quantize", "reshape", "tile"};
  return std::ranges::count(kOps, op) > 0;
}

constexpr std::string_view kRoot = "serialization.asset";

}  // namespace

std::string stored_name(std::string_view op) {
  if (op == "asset") return std::string(kRoot);
  return std::string(group_of(op)).append(op).append(has_second_version(op) ? "_v2" : "_v1");
}

std::string plain_name(std::string_view stored) {
  if (stored == kRoot) return "asset";
  if (!stored.ends_with("_v1") && !stored.ends_with("_v2")) return std::string(stored);
  const std::string_view grouped = stored.substr(0, stored.size() - 3);
  const std::string_view op = grouped.substr(grouped.rfind('.') + 1);
  const bool is_known =
      grouped.substr(0, grouped.size() - op.size()) == group_of(op) && (stored.back() == '1' || has_second_version(op));
  return std::string(is_known ? op : stored);
}

}  // namespace transom::coreai::bytecode
