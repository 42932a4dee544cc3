#include "ir/location.h"

#include "support/text.h"

namespace transom {

std::string Location::str() const {
  std::string text = op;
  if (!node.empty()) text += fmt::format(" \"{}\"", node);
  if (!module.empty()) text += " in " + module;
  if (!line.empty()) text += " at " + line;
  return printable(trim(text));
}

}  // namespace transom
