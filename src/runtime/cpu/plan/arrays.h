#pragma once

#include <unordered_map>

#include "runtime/cpu/kernels/copies.h"
#include "runtime/cpu/kernels/integer_product.h"
#include "runtime/cpu/plan/schedule.h"

namespace transom {

/// How a value is held: as one view, or for complex64 as two of float32.
///
/// A float16 or float32 value may be stored as either of those or as bool, whichever it came in.
using Planes = std::vector<View>;

/// Operations on views, which add to a schedule whatever cannot be done with strides alone. A result is laid out like
/// its operand, so that an image which a convolution wrote with its channels innermost reaches the next one that way.
class Arrays {
 public:
  Schedule& schedule() { return schedule_; }
  /// For the tasks that are added from now on.
  void set_node(const Node& node) { node_ = &node; }

  Planes input(const Tensor& example);
  Planes constant(const Tensor& tensor);
  View number(float value) { return constant(tensor_from<float>(DType::f32, {}, {value}))[0]; }
  View allocate(DType dtype, const Ints& shape, const Ints& order);
  /// The elements, if they are constants.
  std::optional<Tensor> contents(const View& x);

  void run(std::string_view name, std::unique_ptr<fast::Kernel> kernel, const std::vector<View>& reads,
           const std::vector<View>& writes);
  void run(std::string_view name, std::unique_ptr<fast::Layer> layer, const std::vector<View>& reads,
           std::shared_ptr<const fast::Product> batch = {});
  void copy(const std::vector<fast::Copy>& copies);

  /// Without gaps, and with its axes in this order.
  View arranged(const View& x, const Ints& order);
  View reshaped(const View& x, const Ints& shape);
  /// Stored as float32.
  View floats(const View& x);
  /// As one view in row-major order, which fills its buffer if `whole`.
  View joined(const Planes& x, bool whole);
  static Planes split(const View& x);

  /// The operands broadcast. `dtype` is float32, uint8 or bool.
  View compute(const kernels::simd::Function& function, const std::vector<View>& operands, DType dtype = DType::f32);
  View unary(UnaryFn fn, const View& x, DType dtype = DType::f32);
  View binary(BinaryFn fn, const View& x, const View& y, DType dtype = DType::f32);
  View add(const View& x, const View& y) { return binary(BinaryFn::add, x, y); }
  View sub(const View& x, const View& y) { return binary(BinaryFn::sub, x, y); }
  View mul(const View& x, const View& y) { return binary(BinaryFn::mul, x, y); }

  /// The floats that they stand for, which are computed wherever they are read.
  View dequantized(const fast::Bytes& x);
  /// The same elements as bytes, if `x` is a view of such floats.
  std::optional<fast::Bytes> bytes_behind(const View& x) const;

  View select(fast::Selection selection, const Ints& order);
  /// What `x` was selected from, or else `x` itself with every axis kept. A reader that takes the selection in place
  /// of its result saves the copy.
  fast::Selection selection_of(const View& x) const;

 private:
  /// The fusion reads the operands, applies the function if there is one, and stores its last term.
  std::pair<Task, View> evaluation(std::optional<kernels::simd::Function> function, const std::vector<View>& operands,
                                   DType dtype);

  Schedule schedule_;
  const Node* node_ = nullptr;
  std::unordered_map<int, std::pair<View, fast::Selection>> selections_;  ///< by the buffer of the result
  std::unordered_map<int, fast::Bytes> bytes_;                            ///< by the buffer of their floats
};

}  // namespace transom
