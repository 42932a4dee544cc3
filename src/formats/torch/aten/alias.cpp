#include "formats/torch/aten/alias.h"

#include <algorithm>

#include "compose/training.h"

namespace transom::torch {
namespace {

/// Reading and freeing a view recurse through its bases.
constexpr int kLongestChain = 2000;

/// (size, step) pairs, with axes of size 1 dropped and axes that run on into the next merged.
std::vector<std::pair<int64_t, int64_t>> runs_of(const Strides& strides) {
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (size_t axis = 0; axis < strides.sizes.size(); ++axis) {
    const int64_t size = strides.sizes[axis];
    if (size == 1) continue;
    if (!runs.empty() && Dim(size) * strides.steps[axis] == runs.back().second) {
      runs.back() = {(Dim(size) * runs.back().first).value(), strides.steps[axis]};
    } else {
      runs.emplace_back(size, strides.steps[axis]);
    }
  }
  return runs;
}

}  // namespace

bool Strides::same_addresses(const Strides& other) const {
  return offset == other.offset && runs_of(*this) == runs_of(other);
}

struct TensorRef::Memory {
  int64_t version = 0;
  std::string why_read_only;
  /// A count of writes for each set of memories that may be one and the same.
  std::vector<std::shared_ptr<int64_t>> groups;
  /// The sum of those counts when the contents were last known.
  int64_t known_writes = 0;

  int64_t group_writes() const {
    int64_t sum = 0;
    for (const auto& count : groups) sum += *count;
    return sum;
  }
};

struct TensorRef::State {
  std::shared_ptr<Memory> memory;
  Value value;
  int64_t version = 0;  ///< of the memory, when `value` was current
  std::shared_ptr<State> base;
  View view;
  int depth = 0;
  std::optional<Strides> strides;
  bool is_number = false;
  std::optional<Grid> grid;
};

TensorRef::TensorRef(Value value) : state_(std::make_shared<State>(State{std::make_shared<Memory>(), value})) {}

const Type& TensorRef::type() const { return state_->value.type(); }

Value TensorRef::read(Builder& b) const {
  check(is_readable(),
        "the file does not show whether an earlier in-place op changed this tensor, or only a copy of it; clone() the "
        "tensor that is written to, or use view() if it is meant to be shared");
  if (state_->version != state_->memory->version) {
    state_->value = state_->view.read(b, TensorRef(state_->base).read(b));
    state_->version = state_->memory->version;
  }
  return state_->value;
}

void TensorRef::write(Builder& b, Value contents) const {
  Memory& memory = *state_->memory;
  check(memory.why_read_only.empty(), "cannot write to this tensor: {}", memory.why_read_only);
  // Under no_grad, a write changes the numbers and not where their gradient goes.
  if (compose::is_training(b) && !b.training()->records_gradients && is_readable())
    contents = compose::detach(b, contents, read(b));
  if (state_->base) {
    check(static_cast<bool>(state_->view.write), "cannot write through a view whose elements overlap");
    const TensorRef base(state_->base);
    base.write(b, state_->view.write(b, base.read(b), contents));
  } else {
    ++memory.version;
    const bool was_known = is_readable();
    for (const auto& count : memory.groups) ++*count;
    if (was_known) memory.known_writes = memory.group_writes();
  }
  state_->value = contents;
  state_->version = memory.version;
}

TensorRef TensorRef::view(Builder& b, View view) const {
  check(state_->depth < kLongestChain, "a tensor is a view of a view more than {} times over", kLongestChain);
  const Value value = view.read(b, read(b));
  return TensorRef(std::make_shared<State>(
      State{state_->memory, value, state_->memory->version, state_, std::move(view), state_->depth + 1}));
}

void TensorRef::forbid_writes(std::string reason) const { state_->memory->why_read_only = std::move(reason); }

void TensorRef::may_share_with(const TensorRef& source) const {
  Memory& ours = *state_->memory;
  Memory& theirs = *source.state_->memory;
  if (theirs.groups.empty()) theirs.groups.push_back(std::make_shared<int64_t>(0));
  for (const auto& group : theirs.groups) {
    if (std::ranges::count(ours.groups, group) > 0) continue;
    ours.groups.push_back(group);
    ours.known_writes += *group;
  }
  if (ours.why_read_only.empty()) ours.why_read_only = theirs.why_read_only;
}

bool TensorRef::shares_memory_with(const TensorRef& other) const { return state_->memory == other.state_->memory; }

bool TensorRef::was_written() const { return state_->memory->version > 0 || !is_readable(); }

bool TensorRef::is_readable() const { return state_->memory->known_writes == state_->memory->group_writes(); }

TensorRef TensorRef::base() const { return state_->base ? TensorRef(state_->base).base() : *this; }

void TensorRef::reset(Value contents) const {
  state_->value = contents;
  state_->version = ++state_->memory->version;
}

bool TensorRef::is_number() const { return state_->is_number; }

void TensorRef::mark_as_number() const { state_->is_number = true; }

const std::optional<Grid>& TensorRef::grid() const { return state_->grid; }

void TensorRef::set_grid(const Grid& grid) const { state_->grid = grid; }

const std::optional<Strides>& TensorRef::strides() const { return state_->strides; }

void TensorRef::set_strides(std::optional<Strides> strides) const { state_->strides = std::move(strides); }

}  // namespace transom::torch
