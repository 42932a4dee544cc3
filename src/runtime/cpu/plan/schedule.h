#pragma once

#include "ir/graph.h"
#include "runtime/cpu/kernels/product.h"

namespace transom {

namespace fast = kernels::fast;
using fast::View;

/// One call of a kernel, or one fusion, or a layer and the fusion that follows it.
struct Task {
  std::string_view name;
  const Node* node = nullptr;
  std::unique_ptr<fast::Kernel> kernel;
  /// The kernel, if it is a layer. The fusion then starts by storing the layer's result where it already is.
  fast::Layer* layer = nullptr;
  /// The buffers that the kernel uses. A task that writes none is run for its effects.
  std::vector<int> reads;
  std::vector<int> writes;
  fast::Fusion fusion;
  /// What the layer runs, if that is a batch of matrix products with a result in row-major order.
  std::shared_ptr<const fast::Product> batch;

  bool is_empty() const { return kernel == nullptr && fusion.stores.empty(); }
  /// Of both the kernel and the fusion.
  std::vector<int> all_reads() const;
  std::vector<int> all_writes() const;
};

/// The buffers and the tasks of a plan in the making. Every buffer is written by one task.
///
/// A task that reads only constants is run at once. A fusion joins the task that writes one of its operands.
class Schedule {
 public:
  struct Buffer {
    int64_t bytes = 0;
    std::optional<Tensor> constant;
    int input = -1;   ///< its position among the plan's inputs
    int writer = -1;  ///< a task
    bool is_read = false;
  };

  int add_input(const Tensor& example);
  int add_constant(Tensor contents);
  int add_buffer(int64_t bytes);
  void add(Task task);
  /// A fusion that is to join the task that reads it, and not the one that it reads.
  void add_for_reader(Task task);

  const Buffer& buffer(int number) const { return buffers_[number]; }
  bool is_constant(const fast::Place& place) const { return buffers_[place.buffer].constant.has_value(); }
  /// The task that writes the place, if a fusion could join it, and otherwise -1.
  int joinable_writer(const fast::Place& place) const;
  /// In which only these constants have addresses. One that is deferred is computed for it, and no sooner.
  fast::Memory constants(const std::vector<int>& buffers);

  std::vector<Buffer>& buffers() { return buffers_; }
  std::vector<Task>& tasks() { return tasks_; }

 private:
  bool fold(Task& task);
  void fuse(Task task);
  void place(Task task, int position);

  std::vector<Buffer> buffers_;
  std::vector<std::byte*> addresses_;
  std::vector<Task> tasks_;
  int input_count_ = 0;
  int64_t folded_bytes_ = 0;
};

/// Each position of `buffer` as a float.
fast::Stream dense_stream(int buffer, int64_t size);

}  // namespace transom
