#include "runtime/cpu/kernels/fusion.h"

#include <algorithm>
#include <numeric>

#include "simd/scratch.h"
#include "simd/tiles.h"

namespace transom::kernels::fast {
namespace {

constexpr int64_t kBlock = 512;
/// The gap keeps the registers from sharing cache sets.
constexpr int64_t kRegisterPitch = kBlock + simd::kMostLanes;

}  // namespace

void read_stream(const Memory& memory, const Stream& stream, int64_t position, int64_t count, float* to) {
  const simd::Elements elements = memory.elements(stream);
  const auto [length, stride] = stream.walk.innermost();
  for (int64_t run = length - (position < length ? position : position % length); count > 0; run = length) {
    run = std::min(run, count);
    const simd::Elements from = elements + stream.walk.offset(position);
    const bool is_across = run == length && stride > 1 && stream.dtype == DType::f32;
    if (const int64_t runs = is_across ? std::min(stream.walk.adjacent_runs(position), count / length) : 0; runs > 1) {
      simd::transpose(reinterpret_cast<const float*>(from.data), stride, length, runs, to, length);
      run *= runs;
    } else {
      simd::read_floats(from, stride, run, to);
    }
    position += run;
    to += run;
    count -= run;
  }
}

void Fusion::prune() {
  std::vector<bool> needed(terms.size());
  for (const Store& store : stores) needed[store.term] = true;
  for (size_t i = terms.size(); i-- > 0;) {
    for (const int operand : terms[i].operands) needed[operand] = needed[operand] || needed[i];
  }
  std::vector<int> moved(terms.size());
  std::vector<Term> kept;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!needed[i]) continue;
    moved[i] = static_cast<int>(kept.size());
    for (int& operand : kept.emplace_back(std::move(terms[i])).operands) operand = moved[operand];
  }
  terms = std::move(kept);
  for (Store& store : stores) store.term = moved[store.term];
}

Evaluator::Evaluator(Fusion fusion, int64_t row_length) {
  fusion.prune();
  const std::vector<Fusion::Term>& terms = fusion.terms;
  std::vector<uint8_t> registers(terms.size());
  std::vector<size_t> last_use(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    for (const int operand : terms[i].operands) last_use[operand] = i;
    if (!terms[i].source) continue;
    const Walk& walk = terms[i].source->walk;
    Pattern pattern = walk.is_dense() && terms[i].source->dtype == DType::f32 ? Pattern::dense : Pattern::varying;
    if (walk.period() < walk.size() && row_length % walk.period() == 0) pattern = Pattern::same_in_each_row;
    operands_.push_back({*terms[i].source, walk.period() == 1 ? Pattern::uniform : pattern});
    registers[i] = static_cast<uint8_t>(register_count_++);
  }
  for (const Fusion::Store& store : fusion.stores) last_use[store.term] = terms.size();

  std::vector<uint8_t> idle;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (terms[i].source) continue;
    // The last step may write straight to memory, and so has a register that no other step uses.
    if (idle.empty() || i + 1 == terms.size()) idle.push_back(static_cast<uint8_t>(register_count_++));
    simd::Step& step = steps_.emplace_back(simd::Step{terms[i].function, idle.back(), {}});
    registers[i] = step.result;
    idle.pop_back();
    for (size_t j = 0; j < terms[i].operands.size(); ++j) {
      const int operand = terms[i].operands[j];
      step.operands[j] = registers[operand];
      const bool is_spent = !terms[operand].source && last_use[operand] == i;
      if (is_spent && std::ranges::count(idle, registers[operand]) == 0) idle.push_back(registers[operand]);
    }
  }
  for (const auto& [term, place] : fusion.stores) stores_.push_back({registers[term], place});
}

/// The same columns of one block of rows after another.
class Evaluator::Run {
 public:
  Run(const Evaluator& evaluator, const Memory& memory, float* scratch, int64_t first_column, int64_t columns)
      : evaluator_(evaluator), memory_(memory), scratch_(scratch), first_column_(first_column), columns_(columns) {
    for (int i = 0; i < evaluator.register_count_; ++i) registers_[i] = {own(i), -1};
  }

  /// Reads what all blocks share. None has more than `rows`.
  void prepare(int64_t rows) {
    for (int i = 0; const auto& [stream, pattern] : evaluator_.operands_) {
      if (pattern == Pattern::uniform) {
        simd::read_floats(memory_.elements(stream), 0, simd::kMostLanes, own(i));
        registers_[i].mask = 0;
      } else if (pattern == Pattern::same_in_each_row) {
        read_stream(memory_, stream, first_column_, columns_, own(i));
        for (int64_t row = 1; row < rows; ++row) std::copy_n(own(i), columns_, own(i) + row * columns_);
        pad(i, rows * columns_);
      }
      ++i;
    }
  }

  void run(std::span<const int64_t> starts) {
    const int64_t count = std::ssize(starts) * columns_;
    const auto apart = [&](int64_t a, int64_t b) { return b - a != columns_; };
    const bool is_one_run = std::ranges::adjacent_find(starts, apart) == starts.end();
    const bool in_place = is_one_run && count % simd::kMostLanes == 0;
    const std::span<const int64_t> runs = is_one_run ? starts.first(1) : starts;
    const int64_t length = is_one_run ? count : columns_;

    for (int i = 0; const auto& [stream, pattern] : evaluator_.operands_) {
      if (pattern == Pattern::dense && in_place) {
        registers_[i].data = memory_.floats(stream) + starts[0] + first_column_;
      } else if (pattern == Pattern::dense || pattern == Pattern::varying) {
        registers_[i].data = own(i);
        for (size_t run = 0; run < runs.size(); ++run)
          read_stream(memory_, stream, runs[run] + first_column_, length, own(i) + run * length);
        pad(i, count);
      }
      ++i;
    }
    const Fusion::Store& last = evaluator_.stores_.back();
    const bool ends_in_store = !evaluator_.steps_.empty() && evaluator_.steps_.back().result == last.term;
    if (ends_in_store && last.place.dtype == DType::f32)
      registers_[last.term].data = in_place ? memory_.floats(last.place) + starts[0] + first_column_ : own(last.term);

    simd::run_steps(evaluator_.steps_, registers_.data(), (count + simd::kMostLanes - 1) & -simd::kMostLanes);
    for (const auto& [from, place] : evaluator_.stores_) {
      for (size_t run = 0; run < runs.size(); ++run)
        write(registers_[from], run * length, length, {place.buffer, place.dtype, runs[run] + first_column_});
    }
  }

 private:
  float* own(int index) const { return scratch_ + index * kRegisterPitch; }

  /// The lanes past the end are computed too, and whatever was left there could be slow.
  void pad(int index, int64_t count) const {
    if (count % simd::kMostLanes != 0) std::fill_n(own(index) + count, simd::kMostLanes, 1.0F);
  }

  void write(const simd::Register& from, int64_t first, int64_t count, const Place& place) const {
    const float* values = from.data + (first & from.mask);
    const int64_t stride = from.mask == 0 ? 0 : 1;
    if (place.dtype == DType::u8 || place.dtype == DType::boolean) {
      auto* bytes = reinterpret_cast<uint8_t*>(memory_.bytes(place));
      for (int64_t i = 0; i < (stride == 0 ? count : 1); ++i)
        simd::write_bytes(values, stride == 0 ? 1 : count, bytes + i);
    } else if (float* to = memory_.floats(place); to != values) {
      simd::read_floats(simd::Elements::of(values), stride, count, to);
    }
  }

  const Evaluator& evaluator_;
  const Memory& memory_;
  float* scratch_;
  int64_t first_column_;
  int64_t columns_;
  std::array<simd::Register, Fusion::kMostTerms> registers_;
};

void Evaluator::run(const Memory& memory, std::span<const int64_t> starts, int64_t first_column,
                    int64_t columns) const {
  if (stores_.empty()) return;
  const Scratch<float> scratch(register_count_ * kRegisterPitch);
  for (int64_t done = 0; done < columns; done += kBlock) {
    const int64_t width = std::min(kBlock, columns - done);
    // Blocks of whole vectors can be used where they lie.
    const int64_t step = simd::kMostLanes / std::gcd(width, simd::kMostLanes);
    const int64_t rows = kBlock / width >= step ? kBlock / width / step * step : kBlock / width;
    Run run(*this, memory, scratch.data(), first_column + done, width);
    run.prepare(std::min<int64_t>(rows, std::ssize(starts)));
    for (int64_t row = 0; row < std::ssize(starts); row += rows)
      run.run(starts.subspan(row, std::min(rows, std::ssize(starts) - row)));
  }
}

}  // namespace transom::kernels::fast
