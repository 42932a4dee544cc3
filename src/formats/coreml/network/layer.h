#pragma once

#include "formats/coreml/common/sizes.h"
#include "formats/coreml/network/message.h"
#include "import/reader_table.h"

namespace transom::coreml::nn {

/// A layer being read: its parameters, and its inputs, which like all blobs are float32 and have an axis at least.
class Layer : public Message {
 public:
  Layer(Builder& builder, Message parameters, Values operands, size_t results)
      : Message(std::move(parameters)), b(builder), inputs(std::move(operands)), output_count(results) {}

  bool has_input(size_t index) const { return index < inputs.size(); }
  Value input(size_t index) const {
    check(has_input(index), "it has {} inputs, and needs more", inputs.size());
    return inputs[index];
  }
  Value x() const { return input(0); }
  /// An input if there is one, or else a parameter.
  Value input_or(size_t index, std::string_view field) const {
    return has_input(index) ? inputs[index] : b.scalar(DType::f32, real(field));
  }
  Shape sizes_in(size_t index, Range range = kAnySize) const { return read_sizes(b, input(index), range); }

  int64_t axis(std::string_view field = "axis") const { return wrap_axis(integer(field), x().rank()); }
  /// A constant, or in training a variable that is named after the layer and the field.
  Value weight(std::string_view field, const Tensor& tensor) const;
  Value constant(std::string_view field, const Ints& shape, int64_t channel_axis = 0) const {
    return weight(field, weights(field, shape, channel_axis));
  }

  /// Applies `work` to x as [batch, channels, height, width], where the batch is all the axes before the last three.
  Value on_images(FunctionRef<Value(Value)> work) const {
    const int64_t leading = wrap_axis(-3, x().rank());
    const Shape batch = x().shape().first(leading);
    const Value result = work(b.reshape(x(), x().shape().spliced(0, leading, {batch.product()})));
    return b.reshape(result, result.shape().spliced(0, 1, batch));
  }

  Builder& b;
  Values inputs;
  size_t output_count;

 private:
  mutable std::map<std::string, int> weight_counts_;
};

/// The pairs in a message of border amounts: top, bottom, left and right.
Ints border_amounts(const Message& borders);

// The readers of the layers, a file for each family. A result may be of any real type, and may have no axes.
using LayerReader = NamedReader<const Layer>;
using LayerFamily = ReaderFamily<const Layer>;

LayerFamily elementwise_layers();
LayerFamily image_layers();
LayerFamily indexing_layers();
LayerFamily layout_layers();
LayerFamily random_layers();
LayerFamily recurrent_layers();
LayerFamily weighted_layers();

}  // namespace transom::coreml::nn
