#include "formats/torch/script/snapshot.h"

namespace transom::torch::script {
namespace {

/// Copying a container is much less work than running a step of code.
constexpr size_t kContainersPerStep = 8;

}  // namespace

const Object* Slot::find(const Container& contents) const {
  if (contents.kind != Container::Kind::instance) return item < contents.items.size() ? &contents.items[item] : nullptr;
  const auto found = contents.fields.find(field);
  return found == contents.fields.end() ? nullptr : &found->second;
}

void Slot::set(Object object) const {
  (container->kind == Container::Kind::instance ? container->fields[field] : container->items.at(item)) =
      std::move(object);
}

Snapshot::Snapshot(Builder& b, Heap& heap, const std::vector<Container*>& roots) {
  for (Container* root : roots) add(root);
  const auto visit = [&](const Object& object) {
    if (Container* container = object.as_container()) add(container);
    if (const TensorRef* tensor = object.as_tensor()) add(b, *tensor);
  };
  // The list grows while it is walked.
  for (size_t next = 0; next < containers_.size(); ++next) {
    const Container& container = *containers_[next];
    for (const Object& item : container.items) visit(item);
    for (const auto& field : container.fields) visit(field.second);
  }
  heap.spend(containers_.size() / kContainersPerStep);
}

void Snapshot::add(Container* container) {
  if (contents_.try_emplace(container, *container).second) containers_.push_back(container);
}

void Snapshot::add(Builder& b, const TensorRef& tensor) {
  if (values_.contains(tensor.identity())) return;
  values_[tensor.identity()] = tensor.is_readable() ? tensor.read(b) : Value();
  if (const TensorRef base = tensor.base(); base.identity() != tensor.identity()) return add(b, base);
  bases_.push_back(tensor);
}

Snapshot Snapshot::again(Builder& b, Heap& heap) const {
  Snapshot later(b, heap, containers_);
  for (const TensorRef& base : bases_) later.add(b, base);
  return later;
}

void Snapshot::restore(Builder& b) const {
  for (Container* container : containers_) *container = contents(container);
  for (const TensorRef& base : bases_) {
    if (base.is_readable() && base.read(b) != value(base)) base.reset(value(base));
  }
}

std::vector<Slot> Snapshot::slots() const {
  std::vector<Slot> slots;
  for (Container* container : containers_) {
    for (size_t i = 0; i < contents(container).items.size(); ++i) slots.push_back({container, {}, i});
    for (const auto& field : contents(container).fields) slots.push_back({container, field.first});
  }
  return slots;
}

}  // namespace transom::torch::script
