#pragma once

#include <unordered_map>
#include <vector>

#include "formats/torch/script/object.h"

namespace transom::torch::script {

/// A place that holds an object: a container's field, or else its item.
struct Slot {
  Container* container;
  std::string field;
  size_t item = 0;

  /// The same place in `contents`, which is the container or a copy of it. Null if there is none.
  const Object* find(const Container& contents) const;
  const Object& get() const { return *find(*container); }
  void set(Object object) const;
  bool operator==(const Slot&) const = default;
};

/// Everything that code can change, as it was at one moment: what containers hold, and what tensors hold.
/// Taking one also brings views up to date, so that none is left to be computed inside a region and used outside.
class Snapshot {
 public:
  /// Of all that can be reached from `roots`.
  Snapshot(Builder& b, Heap& heap, const std::vector<Container*>& roots);
  /// Of the things in this snapshot, and those that can be reached from them, as they are now.
  Snapshot again(Builder& b, Heap& heap) const;
  void restore(Builder& b) const;

  /// In the order in which they were found.
  const std::vector<Container*>& containers() const { return containers_; }
  /// The tensors that own their memory.
  const std::vector<TensorRef>& bases() const { return bases_; }
  std::vector<Slot> slots() const;

  bool has(const Container* container) const { return contents_.contains(container); }
  const Container& contents(const Container* container) const { return contents_.at(container); }
  const Object* find(const Slot& slot) const { return slot.find(contents(slot.container)); }
  /// Absent if the tensor could not be read.
  Value value(const TensorRef& tensor) const { return values_.at(tensor.identity()); }

 private:
  void add(Container* container);
  void add(Builder& b, const TensorRef& tensor);

  std::vector<Container*> containers_;
  std::vector<TensorRef> bases_;
  std::unordered_map<const Container*, Container> contents_;
  std::unordered_map<const void*, Value> values_;
};

}  // namespace transom::torch::script
