#include "export/size_arithmetic.h"

#include "shape/bindings.h"
#include "support/error.h"
#include "tensor/cast.h"

namespace transom {
namespace {

template <class Map, class Make>
auto remembered(Map& known, const typename Map::key_type& key, const Make& make) {
  const auto found = known.find(key);
  return found != known.end() ? found->second : known.emplace(key, make()).first->second;
}

}  // namespace

template <class Name>
void BasicSizeArithmetic<Name>::learn_from(const Name& tensor, const Shape& shape) {
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    if (const auto form = as_affine(shape[axis])) known_.sources.try_emplace(form->symbol, Source{tensor, shape, axis});
  }
}

template <class Name>
Name BasicSizeArithmetic<Name>::literal(const Tensor& value) {
  return remembered(literals_, Type::of(value).str().append(bytes_of(value)), [&] { return emit_literal(value); });
}

template <class Name>
Name BasicSizeArithmetic<Name>::emit_constant(const Ints& values) {
  return literal(integer_tensor(DType::i64, {std::ssize(values)}, values));
}

template <class Name>
Name BasicSizeArithmetic<Name>::size(const Dim& size) {
  if (const auto found = known_.computed.find(size); found != known_.computed.end()) return found->second;
  const Name name = size.is_constant() ? emit_constant({size.value()}) : compute(size);
  return known_.computed[size] = name;
}

template <class Name>
Name BasicSizeArithmetic<Name>::vector(const Shape& sizes) {
  if (sizes.rank() == 1) return size(sizes[0]);
  if (sizes.is_constant()) return emit_constant(sizes.values());
  std::vector<Name> parts;
  for (const Dim& element : sizes) parts.push_back(size(element));
  return remembered(known_.vectors, parts, [&] { return emit_concat(parts, sizes.rank()); });
}

template <class Name>
Name BasicSizeArithmetic<Name>::compute(const Dim& size) {
  const auto combine = [&](BinaryFn fn, const Dim& x, const Dim& y) {
    const Name left = this->size(x);
    return emit_binary(fn, left, this->size(y), false);
  };
  const Term& last = size.terms().back();
  if (size.constant_term() != 0) return combine(BinaryFn::add, size - size.constant_term(), size.constant_term());
  if (size.terms().size() > 1) {
    const Dim term = Dim::from_terms({last});
    return last.coefficient < 0 ? combine(BinaryFn::sub, size - term, -term)
                                : combine(BinaryFn::add, size - term, term);
  }
  if (last.coefficient != 1) return combine(BinaryFn::mul, Dim::from_terms({{1, last.factors}}), last.coefficient);
  if (last.factors.size() == 1) return compute(*last.factors[0], size);
  return combine(BinaryFn::mul, Dim::from_terms({{1, {last.factors.begin(), last.factors.end() - 1}}}),
                 Dim::from_terms({{1, {last.factors.back()}}}));
}

template <class Name>
Name BasicSizeArithmetic<Name>::compute(const Atom& atom, const Dim& as_size) {
  if (atom.kind != Atom::Kind::symbol) {
    const BinaryFn fn = atom.kind == Atom::Kind::floor_div ? BinaryFn::floor_div
                        : atom.kind == Atom::Kind::min     ? BinaryFn::min
                                                           : BinaryFn::max;
    const Name left = size(atom.left);
    return emit_binary(fn, left, size(atom.right), atom.left.range().lowest >= 0 && atom.right.range().lowest >= 0);
  }
  const auto found = known_.sources.find(as_size);
  check(found != known_.sources.end(), "no tensor shows the size {}", as_size);
  const Source source = found->second;
  const Dim& shown = source.shape[source.axis];
  Name name = read_axis(source);
  if (shown.constant_term() != 0) name = emit_binary(BinaryFn::sub, name, size(shown.constant_term()), false);
  const int64_t scale = shown.terms()[0].coefficient;
  return scale == 1 ? name : emit_binary(BinaryFn::floor_div, name, size(scale), scale > 0 && atom.range.lowest >= 0);
}

template <class Name>
Name BasicSizeArithmetic<Name>::read_axis(const Source& source) {
  const Name shape =
      remembered(known_.shapes, source.tensor, [&] { return emit_shape(source.tensor, source.shape.rank()); });
  return source.shape.rank() == 1 ? shape : emit_element(shape, source.axis);
}

template class BasicSizeArithmetic<std::string>;
template class BasicSizeArithmetic<uint32_t>;

}  // namespace transom
