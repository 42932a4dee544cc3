#include "runtime/cpu/plan/planner.h"

#include <algorithm>
#include <cstring>

#include "ir/ops/ops.h"
#include "ir/ops/quantize.h"
#include "ir/ops/training.h"
#include "reference/evaluate.h"
#include "runtime/cpu/plan/lower_compressed.h"
#include "support/error.h"
#include "tensor/cast.h"

namespace transom {
namespace {

/// Valid while the memory is, unless it had to be cast.
Tensor borrowed(const fast::Memory& memory, const View& view, DType dtype) {
  return cast(Tensor(view.dtype, view.shape, memory.bytes(view), nullptr), dtype);
}

/// Runs a node that has no fast kernel. All views are in row-major order.
class PlainKernel final : public fast::Kernel {
 public:
  PlainKernel(const Node& node, std::vector<View> operands, std::vector<View> results, Bindings sizes)
      : node_(node), operands_(std::move(operands)), results_(std::move(results)), sizes_(std::move(sizes)) {}

  void run(const fast::Memory& memory) const override {
    Tensors tensors;
    for (const View& operand : operands_)
      tensors.push_back(borrowed(memory, operand, node_.inputs[tensors.size()].dtype()));
    Bindings sizes = sizes_;
    tensors = evaluate(node_, tensors, sizes);
    for (size_t i = 0; i < tensors.size(); ++i) {
      const Tensor result = tensors[i].reshaped(results_[i].shape);
      std::copy_n(result.data(), result.byte_size(), memory.bytes(results_[i]));
    }
  }

 private:
  const Node& node_;
  std::vector<View> operands_;
  std::vector<View> results_;
  Bindings sizes_;
};

/// Shows a value to an observer, who may keep it.
class Observation final : public fast::Kernel {
 public:
  Observation(Value value, View view, const Tensor* constant, FunctionRef<void(Value, const Tensor&)> observer)
      : value_(value), view_(std::move(view)), constant_(constant), observer_(observer) {}

  void run(const fast::Memory& memory) const override {
    if (constant_ != nullptr) return observer_(value_, *constant_);
    if (view_.dtype != value_.dtype()) return observer_(value_, borrowed(memory, view_, value_.dtype()));
    Tensor copy(view_.dtype, view_.shape);
    std::copy_n(memory.bytes(view_), copy.byte_size(), copy.mutable_data());
    observer_(value_, copy);
  }

 private:
  Value value_;
  View view_;
  const Tensor* constant_;
  FunctionRef<void(Value, const Tensor&)> observer_;
};

/// Shows the elements of a value to an observer where they lie.
class Glance final : public fast::Kernel {
 public:
  Glance(Value value, View view, FunctionRef<void(Value, const Tensor&)> observer)
      : value_(value), view_(std::move(view)), observer_(observer) {}

  void run(const fast::Memory& memory) const override {
    observer_(value_, Tensor(view_.dtype, {view_.size()}, memory.bytes(view_), nullptr));
  }

 private:
  Value value_;
  View view_;
  FunctionRef<void(Value, const Tensor&)> observer_;
};

class Planner {
 public:
  Planner(const Bindings& sizes, const PlanOptions& options) : sizes_(sizes), options_(options) {}

  Plan plan(const Partition& partition, const Tensors& inputs) && {
    for (size_t i = 0; i < inputs.size(); ++i) held_[partition.inputs[i].id()] = arrays_.input(inputs[i]);
    for (const Value output : partition.outputs) ++uses_[output.id()];
    for (const Node* node : partition.nodes) {
      for (const Value input : node->inputs) ++uses_[input.id()];
    }
    for (const Node* node : partition.nodes) {
      arrays_.set_node(*node);
      with_context([&] { return node->describe(); }, [&] { add(*node); });
    }
    std::vector<Plan::Output> outputs;
    for (const Value output : partition.outputs) {
      arrays_.set_node(output.node());
      outputs.push_back({arrays_.joined(planes_of(output), true), output.dtype()});
    }
    return {std::move(arrays_.schedule()), std::move(outputs)};
  }

 private:
  Planes planes_of(Value value) {
    if (const auto bytes = bytes_.find(value.id()); bytes != bytes_.end()) return {arrays_.dequantized(bytes->second)};
    const auto [entry, is_new] = held_.try_emplace(value.id());
    if (is_new) entry->second = arrays_.constant(*options_.constant(value));
    return entry->second;
  }

  void add(const Node& node) {
    if (options_.constant(node.result()) == nullptr) {
      std::vector<Planes> operands;
      for (const Value input : node.inputs) operands.push_back(planes_of(input));
      compute(node, operands);
    }
    if (options_.observer == nullptr) return;
    for (const Value result : node.results()) options_.skims ? add_glance(result) : add_observation(result);
  }

  void compute(const Node& node, const std::vector<Planes>& operands) {
    if (is_quantizer(node.op) && operands[0][0].size() > 0) {
      bytes_[node.result().id()] = lower_quantizer({node, operands, sizes_, arrays_, options_.weights, false});
      return;
    }
    Lowered lowered = lower(node, operands);
    if (lowered.empty()) lowered = lower_plainly(node, operands);
    for (auto plane = lowered.begin(); const Value result : node.results()) {
      const auto end = plane + (result.dtype() == DType::c64 ? 2 : 1);
      held_[result.id()].assign(std::exchange(plane, end), end);
    }
  }

  void add_observation(Value value) {
    const View view = arrays_.joined(planes_of(value), false);
    arrays_.run("observation", std::make_unique<Observation>(value, view, options_.constant(value), *options_.observer),
                {view}, {});
  }

  void add_glance(Value value) {
    const Op& op = value.node().op;
    if (options_.constant(value) != nullptr || (only_moves_data(op) && op.as<Select>() == nullptr)) return;
    Planes planes = planes_of(value);
    const Ints order = planes[0].order();
    for (View& plane : planes) plane = plane.transposed(order);
    const View view = arrays_.joined(planes, false);
    arrays_.run("observation", std::make_unique<Glance>(value, view, *options_.observer), {view}, {});
  }

  Lowered lower(const Node& node, const std::vector<Planes>& operands) {
    const bool has_empty = std::ranges::any_of(operands, [](const Planes& x) { return x[0].size() == 0; }) ||
                           element_count(sizes_.evaluate(node.types[0].shape)) == 0;
    if (has_empty) return has_only_fast_kernel(node) ? over_nothing(node) : Lowered();
    const bool is_only_user = !node.inputs.empty() && uses_[node.inputs[0].id()] == 1 && options_.observer == nullptr;
    const Lowering lowering{node, operands, sizes_, arrays_, options_.weights, is_only_user};
    for (const auto family :
         {lower_elementwise, lower_lookup, lower_movement, lower_product, lower_convolution, lower_lines}) {
      if (Lowered lowered = family(lowering); !lowered.empty()) return lowered;
    }
    return {};
  }

  /// A sum over no elements is zero, and their mean is not a number.
  Lowered over_nothing(const Node& node) {
    const float value = node.op.as<BatchMoments>() != nullptr ? std::numeric_limits<float>::quiet_NaN() : 0;
    return Lowered(node.types.size(), arrays_.number(value).broadcast_to(sizes_.evaluate(node.types[0].shape)));
  }

  Lowered lower_plainly(const Node& node, const std::vector<Planes>& operands) {
    std::vector<View> reads;
    for (const Planes& operand : operands) reads.push_back(arrays_.joined(operand, false));
    std::vector<View> writes;
    Lowered lowered;
    for (const Type& type : node.types) {
      writes.push_back(arrays_.allocate(type.dtype, sizes_.evaluate(type.shape), fast::row_major(type.rank())));
      std::ranges::move(Arrays::split(writes.back()), std::back_inserter(lowered));
    }
    arrays_.run("plain kernel", std::make_unique<PlainKernel>(node, reads, writes, sizes_), reads, writes);
    return lowered;
  }

  const Bindings& sizes_;
  const PlanOptions& options_;
  Arrays arrays_;
  // All by the id of a value.
  std::unordered_map<size_t, fast::Bytes> bytes_;
  std::unordered_map<size_t, Planes> held_;
  std::unordered_map<size_t, int> uses_;
};

}  // namespace

bool has_only_fast_kernel(const Node& node) {
  return (node.op.as<ConvWeightGradient>() != nullptr || node.op.as<BatchMoments>() != nullptr ||
          is_quantizer(node.op)) &&
         node.types[0].dtype == DType::f32;
}

Plan make_plan(const Partition& partition, const Tensors& inputs, const Bindings& sizes, const PlanOptions& options) {
  return Planner(sizes, options).plan(partition, inputs);
}

}  // namespace transom
