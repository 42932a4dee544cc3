#pragma once

#include "ir/type.h"
#include "support/error.h"
#include "transom/inspection.h"

namespace transom {

inline Port port_of(std::string name, const Type& type) {
  Port port{std::move(name), type.dtype};
  for (const Dim& size : type.shape)
    port.shape.push_back(size.is_constant() ? AxisSpec(size.value()) : AxisSpec(size.str()));
  return port;
}

/// "image: f32[1, 3, H, W]".
inline std::string line_of(const Port& port) {
  std::vector<std::string> sizes;
  for (const AxisSpec& size : port.shape)
    sizes.push_back(std::visit([](const auto& value) { return fmt::format("{}", value); }, size));
  return fmt::format("{}: {}[{}]", printable(port.name), port.dtype, join(sizes));
}

}  // namespace transom
