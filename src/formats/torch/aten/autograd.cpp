#include "formats/torch/aten/autograd.h"

#include <algorithm>
#include <utility>

#include "compose/training.h"

namespace transom::torch {
namespace {

TensorRef whole_view(Builder& b, const TensorRef& tensor, View view) {
  TensorRef result = tensor.view(b, std::move(view));
  result.set_strides(tensor.strides());
  if (tensor.is_number()) result.mark_as_number();
  return result;
}

}  // namespace

TensorRef detached_view(Builder& b, const TensorRef& tensor) {
  if (!compose::is_training(b) || !is_inexact(tensor.type().dtype)) return tensor;
  return whole_view(
      b, tensor,
      {[](Builder& builder, Value base) { return compose::detach(builder, base); },
       [](Builder& builder, Value base, Value contents) { return compose::detach(builder, contents, base); }});
}

bool records_gradients(const Builder& b) { return compose::is_training(b) && b.training()->records_gradients; }

bool set_records_gradients(Builder& b, bool records) {
  return compose::is_training(b) && std::exchange(b.training()->records_gradients, records);
}

Argument in_gradient_mode(Builder& b, const Argument& result, const std::vector<NamedArgument>& arguments) {
  if (!compose::is_training(b) || records_gradients(b)) return result;
  if (result.is_list()) {
    Argument::List items;
    for (const Argument& item : result.list()) items.push_back(in_gradient_mode(b, item, arguments));
    return items;
  }
  const auto is_result = [&](const NamedArgument& x) {
    return x.value.is_tensor() && x.value.tensor().identity() == result.tensor().identity();
  };
  return !result.is_tensor() || std::ranges::any_of(arguments, is_result) ? result : detached_view(b, result.tensor());
}

TensorRef named_tensor(Builder& b, const std::string& name, const TensorRef& tensor) {
  if (b.training() == nullptr) return tensor;
  const Value plain = tensor.read(b);
  const Value watched = b.training()->named(name, plain);
  if (watched == plain) return tensor;
  return whole_view(b, tensor,
                    {[=](Builder& /*b*/, Value base) { return base == plain ? watched : base; },
                     [](Builder& /*b*/, Value /*base*/, Value contents) { return contents; }});
}

}  // namespace transom::torch
