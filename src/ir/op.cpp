#include "ir/op.h"

#include <bit>

#include "ir/graph.h"
#include "support/hash.h"
#include "tensor/deferred.h"

namespace transom {
namespace {

/// Larger tensors are compared by address, so that weights are never read for this.
constexpr size_t kLargestComparedTensor = 256;

template <class T>
bool same(const T* a, const T* b) {
  return *a == *b;
}
bool same(const double* a, const double* b) { return std::bit_cast<uint64_t>(*a) == std::bit_cast<uint64_t>(*b); }
bool same(const EnumField& a, const EnumField& b) { return *a.value == *b.value; }
bool same(const Tensor* a, const Tensor* b) {
  if (a->dtype() != b->dtype() || a->shape() != b->shape()) return false;
  return a->byte_size() > kLargestComparedTensor ? identity_of(*a) == identity_of(*b) : bytes_of(*a) == bytes_of(*b);
}

template <class T>
size_t hash_of(const T& value) {
  return std::hash<T>()(value);
}
size_t hash_of(const Dim& dim) { return dim.hash(); }
size_t hash_of(const Tensor& tensor) {
  return tensor.byte_size() > kLargestComparedTensor ? hash_of(identity_of(tensor)) : hash_of(bytes_of(tensor));
}

struct FieldHash {
  size_t operator()(const EnumField& field) const { return *field.value; }
  size_t operator()(const Ints* list) const { return of_list(*list); }
  size_t operator()(const Shape* list) const { return of_list(*list); }
  size_t operator()(const auto* value) const { return hash_of(*value); }

  static size_t of_list(const auto& list) {
    size_t hash = 0;
    for (const auto& item : list) hash = hash_combine(hash, hash_of(item));
    return hash;
  }
};

}  // namespace

std::string Op::name() const {
  std::string name(definition_->name);
  if (!name.ends_with('*')) return name;
  const auto variant = std::get<EnumField>(fields()[0]);
  name.pop_back();
  return name.append(variant.names[*variant.value]);
}

Shape Op::sizes() const {
  Shape sizes;
  for (const Field& field : fields()) {
    if (const auto* dim = std::get_if<Dim*>(&field)) sizes.push_back(**dim);
    if (const auto* shape = std::get_if<Shape*>(&field)) sizes = sizes.followed_by(**shape);
  }
  return sizes;
}

std::optional<Values> Op::decompose(Builder& builder, const Values& inputs) const {
  if (definition_->decompose == nullptr) return std::nullopt;
  return definition_->decompose(attributes_.get(), builder, inputs);
}

bool Op::operator==(const Op& other) const {
  if (definition_ != other.definition_) return false;
  const std::vector<Field> ours = fields();
  const std::vector<Field> theirs = other.fields();
  for (size_t i = 0; i < ours.size(); ++i) {
    if (!std::visit([&]<class F>(const F& field) { return same(field, std::get<F>(theirs[i])); }, ours[i]))
      return false;
  }
  return true;
}

size_t Op::hash() const {
  size_t hash = hash_of(definition_);
  for (const Field& field : fields()) hash = hash_combine(hash, std::visit(FieldHash(), field));
  return hash;
}

}  // namespace transom
