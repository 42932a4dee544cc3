// Loop fusion, done greedily as the planner adds one task for each node.
//
// An elementwise op starts as a task with a fusion and no kernel. A layer, such as a matrix product, starts with a
// fusion that only stores its result. Two tasks become one if the second reads the first's results densely, at the
// positions where they are computed, and at most one of them has a kernel. So in
//
//     t = matmul(x, w);  u = add(t, bias);  y = gelu(u)
//
// the sum and the activation join the product's task, and run on each tile while it is in cache. The stores of `t` and
// `u` stay until `Plan` finds that nothing else reads them.
//
// Joining moves work in time, which is safe in two cases. A task whose results nobody has read can be delayed until
// now. And a task without a kernel can be advanced to the writer of its last operand. Every buffer has one writer, so
// there are no other hazards. A delayed task leaves an empty one in its place, which keeps the positions valid.

#include "runtime/cpu/plan/schedule.h"

#include <algorithm>

#include "support/error.h"

namespace transom {
namespace {

using fast::Fusion;

// Constants are computed for each plan, and kept as long as it is.
constexpr int64_t kLargestFolded = 16 << 20;
constexpr int64_t kMostFolded = 128 << 20;

const Fusion::Store* store_of(const Fusion& fusion, int buffer) {
  const auto store = std::ranges::find(fusion.stores, buffer, [](const Fusion::Store& s) { return s.place.buffer; });
  return store != fusion.stores.end() ? &*store : nullptr;
}

/// Whether one task can do both, which `second` allows only if it needs each result of `first` at the position where
/// that is computed.
bool can_follow(const Task& first, const Task& second) {
  const Fusion& earlier = first.fusion;
  if (earlier.size != second.fusion.size || (first.kernel && second.kernel)) return false;
  if (earlier.terms.size() + second.fusion.terms.size() > Fusion::kMostTerms) return false;
  return std::ranges::all_of(second.fusion.terms, [&](const Fusion::Term& term) {
    const Fusion::Store* store = term.source ? store_of(earlier, term.source->buffer) : nullptr;
    return store == nullptr || (term.source->walk.is_dense() && static_cast<fast::Place>(*term.source) == store->place);
  });
}

/// The fusion that reads each element of a buffer and stores it where it is.
Fusion storing_in_place(int buffer, int64_t size) {
  return {.size = size, .terms = {{.source = dense_stream(buffer, size)}}, .stores = {{.term = 0, .place = {buffer}}}};
}

/// Appends the second fusion to the first. Where it would read what the first stores, it takes that term itself.
Task joined(Task first, Task second) {
  Fusion fusion = std::move(first.fusion);
  const auto position_for = [&](Fusion::Term& term) {
    if (term.source) {
      if (const Fusion::Store* store = store_of(fusion, term.source->buffer)) return store->term;
      const auto same = std::ranges::find(fusion.terms, term.source, &Fusion::Term::source);
      if (same != fusion.terms.end()) return static_cast<int>(same - fusion.terms.begin());
    }
    fusion.terms.push_back(std::move(term));
    return static_cast<int>(fusion.terms.size()) - 1;
  };
  std::vector<int> positions;
  for (Fusion::Term& term : second.fusion.terms) {
    for (int& operand : term.operands) operand = positions[operand];
    positions.push_back(position_for(term));
  }
  for (const auto& [term, place] : second.fusion.stores) fusion.stores.push_back({positions[term], place});
  Task task = std::move(second.kernel ? second : first);
  task.fusion = std::move(fusion);
  return task;
}

}  // namespace

fast::Stream dense_stream(int buffer, int64_t size) { return {{buffer}, fast::Walk({size}, {1})}; }

std::vector<int> Task::all_reads() const {
  std::vector<int> all = reads;
  for (const Fusion::Term& term : fusion.terms) {
    if (term.source && std::ranges::count(writes, term.source->buffer) == 0) all.push_back(term.source->buffer);
  }
  return all;
}

std::vector<int> Task::all_writes() const {
  std::vector<int> all = writes;
  for (const Fusion::Store& store : fusion.stores) {
    if (std::ranges::count(writes, store.place.buffer) == 0) all.push_back(store.place.buffer);
  }
  return all;
}

int Schedule::add_buffer(int64_t bytes) {
  buffers_.push_back({bytes});
  addresses_.push_back(nullptr);
  return static_cast<int>(buffers_.size()) - 1;
}

int Schedule::add_input(const Tensor& example) {
  const int number = add_buffer(static_cast<int64_t>(example.byte_size()));
  buffers_[number].input = input_count_++;
  return number;
}

int Schedule::add_constant(Tensor contents) {
  const int number = add_buffer(static_cast<int64_t>(contents.byte_size()));
  buffers_[number].constant = std::move(contents);
  return number;
}

int Schedule::joinable_writer(const fast::Place& place) const {
  const int writer = buffers_[place.buffer].writer;
  return writer >= 0 && !tasks_[writer].fusion.stores.empty() ? writer : -1;
}

fast::Memory Schedule::constants(const std::vector<int>& buffers) {
  for (const int buffer : buffers) addresses_[buffer] = buffers_[buffer].constant->mutable_data();
  return fast::Memory(addresses_);
}

void Schedule::add_for_reader(Task task) {
  if (!fold(task)) place(std::move(task), static_cast<int>(tasks_.size()));
}

void Schedule::add(Task task) {
  if (fold(task)) return;
  if (task.kernel == nullptr) return fuse(std::move(task));
  if (task.layer != nullptr) {
    const int result = task.layer->result();
    const int64_t size = buffers_[result].bytes / static_cast<int64_t>(sizeof(float));
    task.fusion = storing_in_place(result, size);
  }
  place(std::move(task), static_cast<int>(tasks_.size()));
}

/// Runs the task now if all that it reads is constant, and its results are small enough to keep.
bool Schedule::fold(Task& task) {
  const std::vector<int> reads = task.all_reads();
  if (!std::ranges::all_of(reads, [&](int read) { return is_constant({read}); })) return false;
  const std::vector<int> writes = task.all_writes();
  int64_t bytes = 0;
  for (const int write : writes) bytes += buffers_[write].bytes;
  if (writes.empty() || bytes > kLargestFolded || folded_bytes_ + bytes > kMostFolded) return false;
  folded_bytes_ += bytes;
  for (const int write : writes)
    addresses_[write] = buffers_[write].constant.emplace(DType::u8, Ints{buffers_[write].bytes}).mutable_data();
  (task.kernel ? std::move(task.kernel) : fast::elementwise(std::move(task.fusion)))->run(constants(reads));
  return true;
}

void Schedule::fuse(Task task) {
  // A task whose results nobody has read yet can wait until now.
  for (const int read : task.all_reads()) {
    const int writer = buffers_[read].writer;
    if (writer < 0 || !can_follow(tasks_[writer], task)) continue;
    if (std::ranges::any_of(tasks_[writer].all_writes(), [&](int write) { return buffers_[write].is_read; })) continue;
    task = joined(std::exchange(tasks_[writer], {}), std::move(task));
  }
  // And a fusion can be run as soon as its last operand is there.
  int latest = -1;
  for (const int read : task.all_reads()) latest = std::max(latest, buffers_[read].writer);
  if (task.kernel == nullptr && latest >= 0 && can_follow(tasks_[latest], task))
    return place(joined(std::move(tasks_[latest]), std::move(task)), latest);
  place(std::move(task), static_cast<int>(tasks_.size()));
}

void Schedule::place(Task task, int position) {
  for (const int read : task.all_reads()) buffers_[read].is_read = true;
  for (const int write : task.all_writes()) buffers_[write].writer = position;
  if (position == std::ssize(tasks_)) tasks_.emplace_back();
  tasks_[position] = std::move(task);
}

}  // namespace transom
