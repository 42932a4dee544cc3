#include "verify/samples.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <set>

#include "base/cast.h"
#include "base/checked.h"
#include "base/text.h"
#include "kernels/movement.h"
#include "ops/ops.h"

namespace transom {
namespace {

/// The engine's output is fixed by the standard and its distributions are not, so these are spelled out.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  int64_t below(int64_t limit) { return static_cast<int64_t>(engine_() % static_cast<uint64_t>(limit)); }
  double uniform() { return (static_cast<double>(engine_() >> 11) + 0.5) * 0x1p-53; }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  std::mt19937_64 engine_;
};

/// Follows each integer input through the ops that keep or wrap its values, to the axes that it indexes.
std::vector<Shape> find_index_limits(const Graph& graph) {
  std::vector<Shape> limits(graph.inputs().size());
  std::vector<std::set<size_t>> sources(graph.value_count());
  for (size_t i = 0; i < limits.size(); ++i) sources[graph.inputs()[i].id()] = {i};
  for_each_node(graph.body(), [&](const Node& node) {
    const Op& op = node.op;
    const bool keeps_values = only_moves_data(op) || op.as<Cast>() != nullptr;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::set<size_t>& from = sources[node.inputs[i].id()];
      if (!is_integer(node.inputs[i].dtype())) continue;
      if (keeps_values && is_data_operand(op, i)) sources[node.result().id()].insert(from.begin(), from.end());
      if (is_data_operand(op, i)) continue;
      const int64_t axis = op.as<Gather>()        ? op.as<Gather>()->axis
                           : op.as<GatherAlong>() ? op.as<GatherAlong>()->axis
                                                  : op.as<ScatterAlong>()->axis;
      for (const size_t input : from) limits[input].push_back(node.inputs[0].dim(axis));
    }
  });
  return limits;
}

/// An example of all zeros or all ones would let most mistakes through.
bool is_uninformative(const Tensor& sample) {
  if (sample.size() == 0) return true;
  const size_t width = byte_width(sample.dtype());
  const std::string_view bytes = bytes_of(sample);
  return is_inexact(sample.dtype()) && sample.size() > 1 &&
         bytes.substr(width) == bytes.substr(0, bytes.size() - width);
}

/// Repeated values would be ties, whose order PyTorch leaves open. Whole numbers may be masks or ids, and stay.
Tensor without_ties(const Tensor& sample, Random& random) {
  if (!is_float(sample.dtype())) return sample;
  std::vector<double> values = to_doubles(sample);
  if (std::ranges::all_of(values, [](double value) { return value == std::floor(value); })) return sample;
  for (double& value : values) value *= 1 - random.uniform() / 16;
  return tensor_of(sample.dtype(), sample.shape(), std::move(values));
}

/// Cuts each axis, or extends it with randomly chosen slices of itself, so that the values stay plausible.
Tensor resized(Tensor sample, const Ints& shape, Random& random) {
  for (int axis = 0; axis < sample.rank(); ++axis) {
    const int64_t had = sample.shape()[axis];
    if (had == shape[axis]) continue;
    Ints picks;
    for (int64_t i = 0; i < shape[axis]; ++i) picks.push_back(i < had ? i : random.below(std::max<int64_t>(had, 1)));
    Ints next = sample.shape();
    next[axis] = shape[axis];
    Tensor out(sample.dtype(), next);
    kernels::gather(sample, integer_tensor(DType::i64, {shape[axis]}, picks), axis, out);
    sample = shape[axis] > had ? without_ties(out, random) : out;
  }
  return sample;
}

Tensor seeded(DType dtype, Ints shape, std::optional<int64_t> limit, Sampler::Style style, Random& random) {
  const bool varied = style == Sampler::Style::varied;
  if (is_complex(dtype)) {
    shape.push_back(2);
    return from_real_pairs(seeded(real_dtype(dtype), shape, limit, style, random));
  }
  Tensor values(DType::f64, shape);
  for (double& value : std::span(values.mutable_data<double>(), values.size())) {
    if (is_float(dtype)) {
      value = varied ? random.normal() : random.uniform();
    } else if (limit) {
      value = static_cast<double>(
          random.below(std::min(varied ? *limit : std::min<int64_t>(*limit, 2), integer_limits(dtype).highest)));
    } else {
      value = varied && random.below(4) == 0 ? 0 : 1;
    }
  }
  return cast(values, dtype);
}

Tensor within(const Tensor& indices, int64_t limit) {
  Ints values = to_ints(indices);
  for (int64_t& value : values) value = -limit <= value && value < limit ? value : floor_mod(value, limit);
  return integer_tensor(indices.dtype(), indices.shape(), values);
}

}  // namespace

Sampler::Sampler(const Program& program, std::vector<std::optional<Tensor>> given)
    : program_(program), bases_(std::move(given)), index_limits_(find_index_limits(program.graph)) {
  for (size_t i = 0; i < bases_.size(); ++i) {
    from_user_.push_back(bases_[i].has_value());
    if (!bases_[i] && !program.samples.empty() && !is_uninformative(program.samples[i])) {
      bases_[i] = cast(program.samples[i], program.graph.inputs()[i].dtype());
    }
  }
}

Tensors Sampler::make(const Bindings& sizes, Style style) const {
  Tensors inputs;
  for (size_t i = 0; i < bases_.size(); ++i) {
    const Type& type = program_.graph.inputs()[i].type();
    const Ints shape = sizes.evaluate(type.shape);
    std::optional<int64_t> limit;
    for (const Dim& size : index_limits_[i]) {
      if (const auto known = sizes.find(size); known > 0) limit = std::min(*known, limit.value_or(*known));
    }
    Random random(i);
    const std::optional<Tensor>& base = bases_[i];
    const bool is_image = program_.signature.input_images.contains(i);
    const Tensor input = base       ? resized(*base, shape, random)
                         : is_image ? cast(seeded(DType::i32, shape, 256, Style::varied, random), type.dtype)
                                    : seeded(type.dtype, shape, limit, style, random);
    inputs.push_back(limit && is_integer(type.dtype) ? within(input, *limit) : input);
  }
  return inputs;
}

bool Sampler::seeds_any() const {
  return std::ranges::any_of(bases_, [](const auto& base) { return !base; });
}

std::string Sampler::origin() const {
  std::set<std::string_view> origins;
  for (size_t i = 0; i < bases_.size(); ++i)
    origins.insert(from_user_[i] ? "your samples" : bases_[i] ? "the file's example" : "seeded values");
  return origins.empty() ? "no inputs" : join(origins, " and ");
}

}  // namespace transom
