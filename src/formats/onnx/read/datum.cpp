#include "formats/onnx/read/datum.h"

namespace transom::onnx {

const Values& Sequence::listed() const {
  check(!continued, "a loop of unknown length can only append to a sequence that it carries");
  check(!rows, "the length of the sequence must be fixed");
  return items;
}

Value Sequence::stacked(Builder& b) const {
  if (rows) return rows;
  check(!listed().empty(), "the sequence is empty");
  return b.stack(items, 0);
}

Value tensor_in(const Datum& datum) {
  if (const auto* value = std::get_if<Value>(&datum)) return *value;
  if (std::holds_alternative<NarrowTensor>(datum)) fail("integers of less than 8 bits can only be dequantized or cast");
  fail("expected a tensor, got {}", std::holds_alternative<Sequence>(datum) ? "a sequence" : "nothing");
}

Values tensors_in(const Data& data) {
  Values values;
  for (const Datum& datum : data) values.push_back(tensor_in(datum));
  return values;
}

}  // namespace transom::onnx
