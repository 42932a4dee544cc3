#include "verify/samples.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <set>

#include "reference/kernels/movement.h"
#include "runtime/draws.h"
#include "support/checked.h"
#include "support/text.h"
#include "tensor/cast.h"
#include "verify/measure.h"

namespace transom {
namespace {

/// A loud input reaches the range of pixels that nobody has normalized.
constexpr double kLoudPeak = 256;
constexpr double kLeastLoudGain = 8;
/// A little more than 40 dB.
constexpr double kQuietGain = 1.0 / 128;

/// The engine's output is fixed by the standard and its distributions are not, so these are spelled out.
class Chance {
 public:
  explicit Chance(uint64_t seed) : engine_(seed) {}

  int64_t below(int64_t limit) { return static_cast<int64_t>(engine_() % static_cast<uint64_t>(limit)); }
  double uniform() { return (static_cast<double>(engine_() >> 11) + 0.5) * 0x1p-53; }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  std::mt19937_64 engine_;
};

/// An example of all zeros or all ones would let most mistakes through.
bool is_one_value_throughout(const Tensor& sample) {
  const size_t width = byte_width(sample.dtype());
  const std::string_view bytes = bytes_of(sample);
  return sample.size() > 1 && bytes.substr(width) == bytes.substr(0, bytes.size() - width);
}

bool holds_only_zeros_and_ones(const Tensor& sample) {
  const Tensor numbers = numbers_of(sample);
  return std::ranges::all_of(span_of(numbers), [](float x) { return x == 0 || x == 1; });
}

/// Repeated values would be ties, whose order PyTorch leaves open. Whole numbers may be masks or ids, and stay.
Tensor without_ties(const Tensor& sample, Chance& random) {
  if (!is_float(sample.dtype())) return sample;
  std::vector<double> values = to_doubles(sample);
  if (std::ranges::all_of(values, [](double value) { return value == std::floor(value); })) return sample;
  for (double& value : values) value *= 1 - random.uniform() / 16;
  return tensor_of(sample.dtype(), sample.shape(), std::move(values));
}

/// Cuts each axis, or extends it with randomly chosen slices of itself, so that the values stay plausible.
Tensor resized(Tensor sample, const Ints& shape, Chance& random) {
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

template <class Generate>
Tensor generated(DType dtype, Ints shape, const Generate& generate) {
  if (is_complex(dtype)) {
    shape.push_back(2);
    return from_real_pairs(generated(real_dtype(dtype), shape, generate));
  }
  std::vector<double> values(element_count(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(generate(static_cast<int64_t>(i)));
  return tensor_of(dtype, std::move(shape), std::move(values));
}

bool is_on_diagonal(const Ints& shape, int64_t index) {
  return shape.size() >= 2 && index % shape.back() == index / shape.back() % shape[shape.size() - 2];
}

double invented_float(Draw::Domain domain, const Ints& shape, int64_t index, Chance& random) {
  switch (domain) {
    case Draw::Domain::normal: return random.normal();
    case Draw::Domain::unit: return random.uniform();
    case Draw::Domain::above_one: return 1 + random.uniform();
    case Draw::Domain::negative: return -random.uniform();
    case Draw::Domain::definite:
      return random.uniform() + (is_on_diagonal(shape, index) ? static_cast<double>(shape.back()) : 0);
    case Draw::Domain::whole: break;
  }
  return static_cast<double>(random.below(3) - 1);
}

/// A sequence's mask ends in padding. Any other has holes, as has one of a fresh draw. A model that cannot run on these
/// gets all ones next.
Tensor invented_mask(DType dtype, const Ints& shape, const Draw& draw, Chance& random) {
  const int64_t length = shape.empty() ? 1 : shape.back();
  return generated(dtype, shape, [&](int64_t i) {
    if (draw.domain != Draw::Domain::normal) return true;
    if (draw.invents_floats) return random.below(2) != 0;
    return shape.size() == 1 || shape.size() == 2 ? i % length < length - length / 4 : random.below(4) != 0;
  });
}

/// Over the whole axis, with both of its ends and the extreme rows of its tables at the back.
Tensor invented_indices(DType dtype, const Ints& shape, int64_t limit, const InputUse& use, const Draw& draw,
                        Chance& random) {
  const int64_t count = element_count(shape);
  limit = std::min(limit, integer_limits(dtype).highest);
  if (draw.domain == Draw::Domain::definite)
    return generated(dtype, shape, [&](int64_t i) { return i * limit / count; });
  if (draw.domain != Draw::Domain::normal) limit = std::min<int64_t>(limit, 2);
  Ints chosen = use.extreme_rows;
  chosen.insert(chosen.end(), {limit - 1, 0});
  return generated(dtype, shape, [&](int64_t i) {
    const int64_t from_back = count - 1 - i;
    const bool is_chosen = from_back < std::ssize(chosen) && 2 * from_back < count && draw.seed <= 1;
    return is_chosen ? chosen[from_back] % limit : random.below(limit);
  });
}

/// Short lengths would mask nearly all of a sequence, and so hide the model's work. The first new one is whole.
Tensor fitted_lengths(const Tensor& lengths, int64_t full, Chance& random) {
  if (lengths.size() == 0 || full < 1 || full > integer_limits(lengths.dtype()).highest) return lengths;
  const int64_t longest = std::ranges::max(to_ints(lengths));
  if (2 * longest > full && longest <= full) return lengths;
  return generated(lengths.dtype(), lengths.shape(),
                   [&](int64_t i) { return i == 0 ? full : full - random.below(full / 2 + 1); });
}

Tensor within(const Tensor& indices, int64_t limit) {
  Ints values = to_ints(indices);
  for (int64_t& value : values) value = -limit <= value && value < limit ? value : floor_mod(value, limit);
  return integer_tensor(indices.dtype(), indices.shape(), values);
}

Tensor with_level(const Tensor& x, const Draw& draw) {
  if (draw.loudness == 0 && draw.shift == 0) return x;
  const Tensor numbers = numbers_of(x);
  const std::span<const float> values = span_of(numbers);
  // A mask is no louder for a factor.
  if (!std::ranges::all_of(values, [](float value) { return std::abs(value) < kLeastMask; })) return x;
  const double peak = peak_of(numbers);
  const double loud = peak > 0 ? std::clamp(kLoudPeak / peak, kLeastLoudGain, kLoudPeak) : 1;
  const double gain = std::pow(draw.loudness > 0 ? loud : kQuietGain, std::abs(draw.loudness));
  const double shift = draw.shift * typical_size(numbers);
  return generated(x.dtype(), x.shape(), [&](int64_t i) { return gain * (values[i] + shift); });
}

/// Loud pixels are bright, and quiet ones dark.
Tensor invented_pixels(DType dtype, const Ints& shape, const Draw& draw, Chance& random) {
  const int64_t lowest = draw.loudness > 0 ? 160 : 0;
  const int64_t end = draw.loudness < 0 ? 24 : 256;
  return generated(dtype, shape, [&](int64_t /*i*/) { return lowest + random.below(end - lowest); });
}

Tensor with_offset(const Tensor& x, int64_t offset, bool is_invented, Chance& random) {
  if (offset == 0) return x;
  const IntegerLimits limits = integer_limits(x.dtype());
  Ints values = to_ints(x);
  for (int64_t& value : values) {
    const double share = is_invented && x.size() > 1 ? random.uniform() : 1;
    const auto added = static_cast<int64_t>(static_cast<double>(std::min(offset, limits.highest / 2)) * share);
    if (added > 0 ? value <= limits.highest - added : value >= limits.lowest - added) value += added;
  }
  return integer_tensor(x.dtype(), x.shape(), values);
}

}  // namespace

Sampler::Sampler(const Program& program, std::vector<std::optional<Tensor>> given) : program_(program) {
  given.resize(program.graph.inputs().size());
  for (InputUse& use : find_input_uses(program.graph)) {
    const size_t index = inputs_.size();
    Input input{.use = std::move(use), .given = given[index], .base = given[index]};
    if (!input.base && !program.samples.empty())
      input.base = cast(program.samples[index], program.graph.inputs()[index].dtype());
    // `make` gives noise its numbers, so it does not count as invented.
    if (program.signature.noise_inputs.contains(index)) input.base = pinned_draws(Distribution::normal, {2});
    input.kind = kind_of_input(index, input);
    const bool says_little = input.base && (input.base->size() == 0 || is_one_value_throughout(*input.base));
    // Such integers may be all that the model can take, as lengths or steps.
    const bool is_kept = input.kind == Kind::state || (input.given && !is_inexact(input.base->dtype()) &&
                                                       input.kind != Kind::ids && input.base->size() > 0);
    if (says_little && !is_kept) input.base.reset();
    inputs_.push_back(std::move(input));
  }
}

Sampler::Kind Sampler::kind_of_input(size_t index, const Input& input) const {
  const Signature& signature = program_.signature;
  const DType dtype = program_.graph.inputs()[index].dtype();
  if (index + signature.state_count >= program_.graph.inputs().size()) return Kind::state;
  if (signature.input_images.contains(index)) return Kind::pixels;
  if (!input.use.limits.empty()) return input.use.reads_table ? Kind::ids : Kind::indices;

  if (input.use.full_length && is_integer(dtype)) return Kind::integers;

  const bool is_named_mask =
      index < signature.inputs.size() && signature.inputs[index].find("mask") != std::string::npos;
  const bool looks_like_one = input.base && input.base->size() > 1 && holds_only_zeros_and_ones(*input.base) &&
                              (!is_one_value_throughout(*input.base) || (input.given && is_integer(dtype)));
  const bool contradicts = input.given && !holds_only_zeros_and_ones(*input.base);
  if (dtype == DType::boolean || looks_like_one || (is_named_mask && !contradicts)) return Kind::mask;
  return is_integer(dtype) ? Kind::integers : Kind::floats;
}

bool Sampler::Input::is_invented(const Draw& draw) const {
  if (draw.keeps_given && given) return false;
  switch (kind) {
    case Kind::floats: return !base || draw.invents_floats;
    case Kind::pixels: return !base || draw.invents_floats || draw.loudness != 0;
    case Kind::ids: return !base || draw.invents_ids;
    case Kind::mask: return !base || (draw.invents_ids && is_one_value_throughout(*base));
    default: return !base;
  }
}

Tensor Sampler::make_input(size_t index, const Bindings& sizes, const Draw& draw) const {
  const Input& input = inputs_[index];
  if (draw.keeps_given && input.given) return *input.given;
  const DType dtype = program_.graph.inputs()[index].dtype();
  const Ints shape = sizes.evaluate(program_.graph.inputs()[index].shape());
  std::optional<int64_t> limit;
  for (const Dim& size : input.use.limits) {
    if (const auto known = sizes.find(size); known > 0) limit = std::min(*known, limit.value_or(*known));
  }
  Chance random(index + (draw.seed << 16));
  const bool is_invented = input.is_invented(draw);
  const auto sample_or = [&](const auto& generate) {
    return is_invented ? generated(dtype, shape, generate) : resized(*input.base, shape, random);
  };
  const auto zero_or_one = [&](int64_t /*i*/) {
    return draw.domain == Draw::Domain::normal ? random.below(4) != 0 : draw.domain != Draw::Domain::definite;
  };

  if (is_invented && input.kind == Kind::pixels) return invented_pixels(dtype, shape, draw, random);
  if (is_invented && input.kind == Kind::mask) return invented_mask(dtype, shape, draw, random);
  if (is_invented && limit) return invented_indices(dtype, shape, *limit, input.use, draw, random);
  if (input.kind == Kind::floats)
    return with_level(sample_or([&](int64_t i) { return invented_float(draw.domain, shape, i, random); }), draw);
  if (input.kind == Kind::state) return sample_or([](int64_t /*i*/) { return 0; });
  Tensor made = sample_or(zero_or_one);
  const std::optional<int64_t> length = input.use.full_length ? sizes.find(*input.use.full_length) : std::nullopt;
  if (length && input.kind == Kind::integers && draw.domain == Draw::Domain::normal)
    made = fitted_lengths(made, *length, random);
  if (input.kind == Kind::integers) return with_offset(made, draw.offset, is_invented, random);
  return limit ? within(made, *limit) : made;
}

Tensors Sampler::make(const Bindings& sizes, const Draw& draw) const {
  Tensors inputs;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto noise = program_.signature.noise_inputs.find(i);
    inputs.push_back(noise == program_.signature.noise_inputs.end()
                         ? make_input(i, sizes, draw)
                         : pinned_draws(noise->second, sizes.evaluate(program_.graph.inputs()[i].shape())));
  }
  return inputs;
}

std::string Sampler::describe_change(const Tensors& inputs, const Draw& draw) const {
  if (draw.offset != 0) return fmt::format(" with integers moved by up to {}", draw.offset);
  if ((draw.loudness == 0 && draw.shift == 0) || (!has(Kind::floats) && !has(Kind::pixels))) return "";
  float peak = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs_[i].kind == Kind::floats || inputs_[i].kind == Kind::pixels)
      peak = std::max(peak, peak_of(numbers_of(inputs[i])));
  }
  return fmt::format(" {} to a peak of {:.3g}", draw.loudness != 0 ? "scaled" : "moved", peak);
}

bool Sampler::has(Kind kind) const { return std::ranges::count(inputs_, kind, &Input::kind) > 0; }

bool Sampler::invents_any() const {
  return std::ranges::any_of(inputs_, [](const Input& input) { return input.kind != Kind::state && !input.base; });
}

std::string Sampler::origin(const Draw& draw) const {
  std::set<std::string_view> origins;
  for (const Input& input : inputs_) {
    if (input.kind == Kind::state && !input.given) continue;
    origins.insert(input.is_invented(draw) ? "invented values" : input.given ? "your samples" : "the file's example");
  }
  return origins.empty() ? "no inputs" : join(origins, " and ");
}

}  // namespace transom
