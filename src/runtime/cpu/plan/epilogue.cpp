#include "runtime/cpu/plan/epilogue.h"

#include <algorithm>
#include <cmath>

#include "tensor/cast.h"

namespace transom {
namespace {

using fast::Fusion;
using Kind = kernels::simd::Function::Kind;

/// The terms that have this one as an operand. None if it is stored, as nothing may then take its place.
std::vector<int> users_of(const Fusion& fusion, int term) {
  std::vector<int> users;
  if (std::ranges::count(fusion.stores, term, &Fusion::Store::term) > 0) return users;
  for (int user = term + 1; user < std::ssize(fusion.terms); ++user) {
    if (std::ranges::count(fusion.terms[user].operands, term) > 0) users.push_back(user);
  }
  return users;
}

/// Collects functions of a layer's result for as long as they amount to clamp(sum * scale + shift + residual).
class Finisher {
 public:
  Finisher(Schedule& schedule, const Fusion& fusion, int64_t row_length)
      : schedule_(schedule), fusion_(fusion), row_length_(row_length) {}

  // Both return the term that the finished sum now is.

  int absorb_chain(int sum) {
    for (std::vector<int> users; (users = users_of(fusion_, sum)).size() == 1 && absorb(users[0], sum);) sum = users[0];
    return sum;
  }

  /// sum * clamp(sum * slope + offset)
  int absorb_gate(int sum) {
    const std::vector<int> users = users_of(fusion_, sum);
    Finisher gate(schedule_, fusion_, 1);
    if (is_bounded_ || users.size() != 2 || !gate.absorb(users[0], sum)) return sum;
    const int opening = gate.absorb_chain(users[0]);
    const kernels::simd::Function& last = fusion_.terms[users[1]].function;
    const bool multiplies = last.kind == Kind::binary && last.binary == BinaryFn::mul;
    if (!multiplies || users_of(fusion_, opening) != std::vector{users[1]}) return sum;
    if (gate.epilogue_.shift || gate.epilogue_.residual) return sum;
    gate.scale_.resize(1, 1);
    gate.shift_.resize(1, 0);
    epilogue_.gate = {static_cast<float>(gate.scale_[0]), static_cast<float>(gate.shift_[0])};
    epilogue_.low = gate.epilogue_.low;
    epilogue_.high = gate.epilogue_.high;
    return users[1];
  }

  fast::Epilogue finish() {
    const auto stored = [&](std::vector<double> numbers) {
      return fast::Place{schedule_.add_constant(tensor_of(DType::f32, {row_length_}, std::move(numbers)))};
    };
    if (!scale_.empty()) epilogue_.scale = stored(std::move(scale_));
    if (!shift_.empty()) epilogue_.shift = stored(std::move(shift_));
    return std::move(epilogue_);
  }

 private:
  /// Takes in a term of which `sum` is an operand, if it can.
  bool absorb(int user, int sum) {
    const Fusion::Term& term = fusion_.terms[user];
    const auto& [kind, unary, binary] = term.function;
    if (kind == Kind::unary) return unary == UnaryFn::relu && bound(BinaryFn::max, 0);
    if (kind != Kind::binary || (binary == BinaryFn::sub && term.operands[0] != sum)) return false;
    const int other = term.operands[term.operands[0] == sum ? 1 : 0];
    const std::optional<fast::Stream>& stream = fusion_.terms[other].source;
    if (other == sum || !stream) return false;
    const std::vector<float> numbers = by_column(*stream);
    if (numbers.empty()) return binary == BinaryFn::add && add(*stream);
    if (binary == BinaryFn::min || binary == BinaryFn::max)
      return stream->walk.period() == 1 && bound(binary, numbers[0]);
    return transform(binary, numbers);
  }

  /// The stream's numbers, if they are constant, finite and the same in every row.
  std::vector<float> by_column(const fast::Stream& stream) const {
    if (!schedule_.is_constant(stream) || row_length_ % stream.walk.period() != 0) return {};
    std::vector<float> numbers(row_length_);
    fast::read_stream(schedule_.constants({stream.buffer}), stream, 0, row_length_, numbers.data());
    return std::ranges::all_of(numbers, [](float x) { return std::isfinite(x); }) ? numbers : std::vector<float>();
  }

  bool transform(BinaryFn fn, const std::vector<float>& numbers) {
    if (is_bounded_ || epilogue_.residual || epilogue_.shift) return false;
    if (fn == BinaryFn::mul) {
      scale_.resize(row_length_, 1);
      for (size_t i = 0; i < scale_.size(); ++i) scale_[i] *= numbers[i];
      for (size_t i = 0; i < shift_.size(); ++i) shift_[i] *= numbers[i];
      return true;
    }
    if (fn != BinaryFn::add && fn != BinaryFn::sub) return false;
    shift_.resize(row_length_, 0);
    for (size_t i = 0; i < shift_.size(); ++i) shift_[i] += fn == BinaryFn::add ? numbers[i] : -numbers[i];
    return true;
  }

  bool add(const fast::Stream& stream) {
    if (is_bounded_ || epilogue_.residual || stream.dtype != DType::f32) return false;
    const bool is_bias =
        stream.walk.period() == row_length_ && stream.walk.innermost() == fast::Walk::Loop{row_length_, 1};
    if (is_bias && shift_.empty() && !epilogue_.shift) {
      epilogue_.shift = stream;
      return true;
    }
    if (stream.walk.is_dense()) epilogue_.residual = stream;
    return stream.walk.is_dense();
  }

  bool bound(BinaryFn fn, float limit) {
    for (float* end : {&epilogue_.low, &epilogue_.high})
      *end = fn == BinaryFn::max ? std::max(*end, limit) : std::min(*end, limit);
    is_bounded_ = true;
    return true;
  }

  Schedule& schedule_;
  const Fusion& fusion_;
  int64_t row_length_;
  fast::Epilogue epilogue_;
  std::vector<double> scale_;
  std::vector<double> shift_;
  bool is_bounded_ = false;
};

/// Recognizes a fusion that only stores a sum as bytes, perhaps after rounding it and adding a residual of bytes.
class ByteResultFinder {
 public:
  ByteResultFinder(Schedule& schedule, const Fusion& fusion) : schedule_(schedule), fusion_(fusion) {}

  std::optional<fast::ByteResult> after(int sum) const {
    if (fusion_.stores.size() != 1 || fusion_.stores[0].place.dtype != DType::u8) return std::nullopt;
    const std::optional<Conversion> last = as_conversion(fusion_.stores[0].term, Kind::quantize);
    if (!last) return std::nullopt;
    fast::ByteResult found{{.result = last->how, .low = kernels::simd::Finish().low}, fusion_.stores[0].place};
    if (last->operand == sum) return found;

    const Fusion::Term* total = &fusion_.terms[last->operand];
    if (!total->source && total->function.kind == Kind::unary && total->function.unary == UnaryFn::relu) {
      total = &fusion_.terms[total->operands[0]];
      found.how.low = 0;
    }
    if (total->source || total->function.kind != Kind::binary || total->function.binary != BinaryFn::add)
      return std::nullopt;
    for (const int side : {0, 1}) {
      const std::optional<Conversion> own = as_conversion(total->operands[side], Kind::dequantize);
      const std::optional<Conversion> other = as_conversion(total->operands[1 - side], Kind::dequantize);
      const std::optional<Conversion> first = own ? as_conversion(own->operand, Kind::quantize) : std::nullopt;
      if (!first || !other || first->operand != sum || first->how != own->how) continue;
      const std::optional<fast::Stream>& residual = fusion_.terms[other->operand].source;
      if (!residual || residual->dtype != DType::u8 || !residual->walk.is_dense()) continue;
      found.how.sum = first->how;
      found.how.residual = other->how;
      found.residual = residual;
      return found;
    }
    return std::nullopt;
  }

 private:
  struct Conversion {
    int operand;
    kernels::simd::Quantizer how;
  };

  std::optional<float> number(int term) const {
    const std::optional<fast::Stream>& stream = fusion_.terms[term].source;
    if (!stream || !schedule_.is_constant(*stream) || stream->walk.period() != 1) return std::nullopt;
    float value = 0;
    fast::read_stream(schedule_.constants({stream->buffer}), *stream, 0, 1, &value);
    return value;
  }

  std::optional<Conversion> as_conversion(int index, Kind kind) const {
    const Fusion::Term& term = fusion_.terms[index];
    if (term.source || term.function.kind != kind) return std::nullopt;
    const std::optional<float> scale = number(term.operands[1]);
    const std::optional<float> zero_point = number(term.operands[2]);
    if (!scale || !zero_point) return std::nullopt;
    return Conversion{term.operands[0], {*scale, *zero_point}};
  }

  Schedule& schedule_;
  const Fusion& fusion_;
};

}  // namespace

Finishing finishing_of(Fusion fusion, int result, int64_t row_length, Schedule& schedule, bool requantizes) {
  const auto first = std::ranges::find(fusion.terms, dense_stream(result, fusion.size), &Fusion::Term::source);
  Finisher finisher(schedule, fusion, row_length);
  const int sum = finisher.absorb_gate(finisher.absorb_chain(static_cast<int>(first - fusion.terms.begin())));

  // The layer writes where its finished sums belong, or else where the rest of the fusion will overwrite them.
  const auto holds_floats = [](const Fusion::Store& store) { return store.place.dtype == DType::f32; };
  const auto holds_sum = [&](const Fusion::Store& store) { return holds_floats(store) && store.term == sum; };
  Finishing finishing{finisher.finish(), result};
  if (requantizes) finishing.epilogue.bytes = ByteResultFinder(schedule, fusion).after(sum);
  if (finishing.epilogue.bytes) fusion.stores.clear();
  if (const auto store = std::ranges::find_if(fusion.stores, holds_sum); store != fusion.stores.end()) {
    finishing.home = store->place.buffer;
    fusion.stores.erase(store);
  } else if (const auto other = std::ranges::find_if(fusion.stores, holds_floats); other != fusion.stores.end()) {
    finishing.home = other->place.buffer;
  } else {
    finishing.epilogue.is_transient = true;
  }
  fusion.terms[sum] = {dense_stream(finishing.home, fusion.size)};
  finishing.epilogue.rest = fast::Evaluator(std::move(fusion), row_length);
  for (const auto& place : {finishing.epilogue.scale, finishing.epilogue.shift}) {
    if (place) finishing.reads.push_back(place->buffer);
  }
  return finishing;
}

}  // namespace transom
