#include "runtime/epilogue.h"

#include <algorithm>
#include <cmath>

#include "base/cast.h"

namespace transom {
namespace {

using fast::Formula;
using kernels::BinaryFn;
using Kind = kernels::simd::Function::Kind;

/// Collects functions of a layer's result for as long as they amount to clamp(sum * scale + shift + residual).
class Finisher {
 public:
  Finisher(Schedule& schedule, int64_t row_length) : schedule_(schedule), row_length_(row_length) {}

  /// Takes in a term of which `sum` is an operand, if it can.
  bool absorb(const Formula& formula, const Formula::Term& term, int sum) {
    const auto& [kind, unary, binary] = term.function;
    if (kind == Kind::unary) return unary == kernels::UnaryFn::relu && bound(BinaryFn::max, 0);
    if (kind != Kind::binary || (binary == BinaryFn::sub && term.operands[0] != sum)) return false;
    const int other = term.operands[term.operands[0] == sum ? 1 : 0];
    const std::optional<fast::Stream>& stream = formula.terms[other].source;
    if (other == sum || !stream) return false;
    const std::vector<float> numbers = by_column(*stream);
    if (numbers.empty()) return binary == BinaryFn::add && add(*stream);
    if (binary == BinaryFn::min || binary == BinaryFn::max) return stream->walk.period() == 1 && bound(binary, numbers[0]);
    return transform(binary, numbers);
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
  /// The stream's numbers, if they are constant, finite and the same in every row.
  std::vector<float> by_column(const fast::Stream& stream) const {
    if (!schedule_.is_constant(stream) || row_length_ % stream.walk.period() != 0) return {};
    std::vector<float> numbers(row_length_);
    fast::read_stream(schedule_.constants(), stream, 0, row_length_, numbers.data());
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
    const bool is_bias = stream.walk.period() == row_length_ && stream.walk.innermost() == fast::Walk::Loop{row_length_, 1};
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
  int64_t row_length_;
  fast::Epilogue epilogue_;
  std::vector<double> scale_;
  std::vector<double> shift_;
  bool is_bounded_ = false;
};

/// The one term that needs this one, or -1 if several do or it is stored.
int sole_user(const Formula& formula, int term) {
  if (std::ranges::count(formula.stores, term, &Formula::Store::term) > 0) return -1;
  const auto uses = [&](const Formula::Term& user) { return std::ranges::count(user.operands, term) > 0; };
  if (std::ranges::count_if(formula.terms, uses) != 1) return -1;
  return static_cast<int>(std::ranges::find_if(formula.terms, uses) - formula.terms.begin());
}

}  // namespace

int attach_epilogue(Task& task, Schedule& schedule) {
  Formula formula = std::move(task.formula);
  const auto result = std::ranges::find(formula.terms, dense_stream(task.layer->result(), formula.size), &Formula::Term::source);
  int sum = static_cast<int>(result - formula.terms.begin());
  Finisher finisher(schedule, task.layer->row_length());
  for (int user = sole_user(formula, sum); user >= 0 && finisher.absorb(formula, formula.terms[user], sum);
       user = sole_user(formula, sum)) {
    sum = user;
  }

  // The layer writes where its finished sums belong, or else where the rest of the formula will overwrite them.
  const auto holds_floats = [](const Formula::Store& store) { return store.place.dtype == DType::f32; };
  const auto holds_sum = [&](const Formula::Store& store) { return holds_floats(store) && store.term == sum; };
  int home = task.layer->result();
  if (const auto store = std::ranges::find_if(formula.stores, holds_sum); store != formula.stores.end()) {
    home = store->place.buffer;
    formula.stores.erase(store);
  } else if (const auto other = std::ranges::find_if(formula.stores, holds_floats); other != formula.stores.end()) {
    home = other->place.buffer;
  }
  formula.terms[sum] = {dense_stream(home, formula.size)};

  fast::Epilogue epilogue = finisher.finish();
  for (const auto& place : {epilogue.scale, epilogue.shift}) {
    if (place) task.reads.push_back(place->buffer);
  }
  epilogue.rest = fast::Evaluator(std::move(formula), task.layer->row_length());
  task.layer->set_epilogue(std::move(epilogue));
  return home;
}

}  // namespace transom
