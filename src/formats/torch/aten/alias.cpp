#include "formats/torch/aten/alias.h"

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
};

struct TensorRef::State {
  std::shared_ptr<Memory> memory;
  Value value;
  int64_t version = 0;  ///< of the memory, when `value` was current
  std::shared_ptr<State> base;
  View view;
  int depth = 0;
  std::optional<Strides> strides;
};

TensorRef::TensorRef(Value value) : state_(std::make_shared<State>(State{std::make_shared<Memory>(), value})) {}

const Type& TensorRef::type() const { return state_->value.type(); }

Value TensorRef::read(Builder& b) const {
  if (state_->version != state_->memory->version) {
    state_->value = state_->view.read(b, TensorRef(state_->base).read(b));
    state_->version = state_->memory->version;
  }
  return state_->value;
}

void TensorRef::write(Builder& b, Value contents) const {
  Memory& memory = *state_->memory;
  check(memory.why_read_only.empty(), "cannot write to this tensor: {}", memory.why_read_only);
  if (state_->base) {
    check(static_cast<bool>(state_->view.write), "cannot write through a view whose elements overlap");
    const TensorRef base(state_->base);
    base.write(b, state_->view.write(b, base.read(b), contents));
  } else {
    ++memory.version;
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

bool TensorRef::shares_memory_with(const TensorRef& other) const { return state_->memory == other.state_->memory; }

bool TensorRef::was_written() const { return state_->memory->version > 0; }

const std::optional<Strides>& TensorRef::strides() const { return state_->strides; }

void TensorRef::set_strides(std::optional<Strides> strides) const { state_->strides = std::move(strides); }

}  // namespace transom::torch
