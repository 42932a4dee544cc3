#include <algorithm>

#include "formats/torch/aten/table.h"
#include "formats/torch/script/builtins.h"
#include "support/error.h"
#include "support/text.h"

namespace transom::torch::script {
namespace {

using Kind = Container::Kind;

constexpr int kDeepestComparison = 16;

Condition always(bool holds) { return equal(holds ? 0 : 1, 0); }

Condition equality(World& w, const Object& x, const Object& y, int depth = 0) {
  w.heap.spend(1);
  if (x.is_number() && y.is_number())
    return call_op(w.b, "operator.eq", {{{}, x.plain()}, {{}, y.plain()}}, {}).condition();
  if (x.as_container() == nullptr || y.as_container() == nullptr) {
    for (const Object* side : {&x, &y}) {
      if (side->as_container() == nullptr) check(!side->plain().is_tensor(), "cannot compare tensors inside lists");
    }
    return always(is_same(x, y));
  }
  check(depth < kDeepestComparison, "cannot compare values that are nested so deeply");
  const Container& left = x.container();
  const Container& right = y.container();
  if (left.type != nullptr && left.type->base == "Enum" && left.type == right.type)
    return equality(w, left.fields.at("value"), right.fields.at("value"), depth + 1);
  check(left.kind != Kind::dict, "cannot compare dicts");
  if (left.sequence().size() != right.sequence().size()) return always(false);
  Condition all = always(true);
  for (size_t i = 0; i < left.items.size(); ++i) all = both(all, equality(w, left.items[i], right.items[i], depth + 1));
  return all;
}

bool surely_equal(World& w, const Object& x, const Object& y) {
  const Truth truth = decide(w.b, equality(w, x, y));
  check(truth != Truth::unknown, "a key or an item is only known at run time");
  return truth == Truth::yes;
}

/// The position of a list's item, or of a dict's key.
std::optional<size_t> find(World& w, const Container& container, const Object& wanted) {
  const Objects& items = container.sequence();
  for (size_t i = 0; i < items.size(); i += container.kind == Kind::dict ? 2 : 1) {
    if (surely_equal(w, items[i], wanted)) return i;
  }
  return std::nullopt;
}

size_t position_of(const Objects& items, const Object& index) {
  const int64_t size = std::ssize(items);
  check(index.plain().size().is_constant(), "the index {} of a list is only known at run time", index.plain().size());
  if (index.integer() < -size || index.integer() >= size) throw Raised{"list index out of range"};
  return index.integer() < 0 ? index.integer() + size : index.integer();
}

/// Exact for what code can sensibly use as a key. Anything else is only ever part of a message.
std::string describe(const Object& x) {
  if (x.as_text() != nullptr) return x.text();
  if (!x.is_number()) return x.is_none() ? "None" : "...";
  if (const auto* flag = x.plain().as<bool>()) return *flag ? "True" : "False";
  if (const auto* real = x.plain().as<double>()) return fmt::format("{}", *real);
  return x.plain().as<Dim>() != nullptr ? x.plain().size().str() : "...";
}

Object text(World& w, std::string value) {
  w.heap.spend(value.size() / 16);
  return Object::of(std::move(value));
}

Object filled_in(World& w, std::string_view pattern, const Objects& in) {
  std::string result;
  size_t next = 0;
  for (const std::string_view piece : split(pattern, "{}")) {
    if (next > 0 && next < in.size()) result += describe(in[next]);
    result += piece;
    ++next;
  }
  return text(w, result);
}

Object percent_format(World& w, const Objects& in) {
  std::string pattern = in[0].text();
  for (const std::string_view field : {"%d", "%i", "%s", "%f", "%e"}) pattern = replace_all(pattern, field, "{}");
  return filled_in(w, pattern, in);
}

Object length(World& /*w*/, const Objects& in) {
  if (in[0].as_text() != nullptr) return Object::of(Dim(int64_t{std::ssize(in[0].text())}));
  const Container& container = in[0].container();
  if (container.kind == Kind::rows) return Object::of(container.items[0].plain().tensor().type().shape[0]);
  return Object::of(Dim(int64_t{std::ssize(container.sequence())} / (container.kind == Kind::dict ? 2 : 1)));
}

Value rows_in(World& w, const Container& list) {
  check(list.why_read_only.empty(), "cannot change this list: {}", list.why_read_only);
  return list.items[0].plain().tensor().read(w.b);
}

Object pop_row(World& w, Container& list, int64_t position) {
  check(position == 0 || position == -1, "a list of flexible length only gives up its first or its last item");
  const Value rows = rows_in(w, list);
  w.b.require(less(0, rows.dim(0)), "the list has an item");
  list = list_of_rows(w.b.slice(rows, 0, position + 1, rows.dim(0) - 1));
  return Argument(w.b.pick(rows, 0, position == 0 ? 0 : rows.dim(0) - 1));
}

Object extend(World& w, Container& list, Objects more) {
  w.heap.spend(more.size());
  if (list.kind == Kind::rows) {
    Values parts{rows_in(w, list)};
    for (const Object& item : more) parts.push_back(w.b.unsqueeze(item.plain().tensor().read(w.b), 0));
    return list = list_of_rows(w.b.concat(parts, 0));
  }
  Objects& items = list.kind == Kind::additions ? list.items : list.sequence_to_change();
  items.insert(items.end(), more.begin(), more.end());
  return list;
}

Object joined(World& w, const Objects& in) {
  if (in[0].as_text() != nullptr) return text(w, in[0].text() + in.at(1).text());
  return extend(w, w.heap.add({in[0].container().kind, in[0].container().sequence()}), in.at(1).container().sequence());
}

Object repeated(World& w, const Objects& in) {
  Container& result = w.heap.list({});
  const Objects& items = in[0].container().sequence();
  for (int64_t i = 0; !items.empty() && i < in.at(1).integer(); ++i) extend(w, result, items);
  return result;
}

Object set_item(World& w, const Objects& in) {
  Container& container = in[0].container();
  Objects& items = container.sequence_to_change();
  if (container.kind != Kind::dict) {
    items[position_of(items, in.at(1))] = in.at(2);
  } else if (const std::optional<size_t> key = find(w, container, in.at(1))) {
    items[*key + 1] = in.at(2);
  } else {
    extend(w, container, {in[1], in.at(2)});
  }
  return container;
}

Object pop(World& w, const Objects& in) {
  Container& container = in[0].container();
  if (container.kind == Kind::rows) return pop_row(w, container, in.size() > 1 ? in[1].integer() : -1);
  Objects& items = container.sequence_to_change();
  const bool is_dict = container.kind == Kind::dict;
  const std::optional<size_t> at =
      is_dict ? find(w, container, in.at(1)) : position_of(items, in.size() > 1 ? in[1] : Object::of(Dim(-1)));
  if (!at && in.size() < 3) throw Raised{"KeyError: " + describe(in[1])};
  if (!at) return in[2];
  const auto first = items.begin() + static_cast<ptrdiff_t>(*at);
  Object taken = first[is_dict ? 1 : 0];
  items.erase(first, first + (is_dict ? 2 : 1));
  return taken;
}

Object insert(World& w, const Objects& in) {
  Objects& items = in[0].container().sequence_to_change();
  w.heap.spend(items.size() / 16);
  items.insert(
      items.begin() + python_slice(w.b, int64_t{std::ssize(items)}, in.at(1).plain().size(), {}, 1).begin.value(),
      in.at(2));
  return {};
}

Object contains(World& w, const Objects& in) {
  if (in[0].as_text() != nullptr) return Object::of(in[0].text().find(in.at(1).text()) != std::string::npos);
  if (in[0].container().kind == Kind::dict) return Object::of(find(w, in[0].container(), in.at(1)).has_value());
  Condition any = always(false);
  for (const Object& item : in[0].container().sequence()) any = either(any, equality(w, item, in.at(1)));
  return boolean(any);
}

Object entries(World& w, const Object& dict, FunctionRef<Object(const Object& key, const Object& value)> pick) {
  const Objects& items = dict.container().sequence();
  Objects picked;
  for (size_t i = 0; i + 1 < items.size(); i += 2) picked.push_back(pick(items[i], items[i + 1]));
  return w.heap.list(std::move(picked));
}

Object update(World& w, const Objects& in) {
  const Objects items = in.at(1).container().sequence();
  for (size_t i = 0; i + 1 < items.size(); i += 2) set_item(w, {in[0], items[i], items[i + 1]});
  return {};
}

Object dict_from(World& w, const Objects& in) {
  const Object dict = w.heap.add({Kind::dict});
  if (in[0].container().kind == Kind::dict) {
    update(w, {dict, in[0]});
  } else {
    for (const Object& entry : in[0].container().sequence())
      set_item(w, {dict, entry.container().sequence().at(0), entry.container().sequence().at(1)});
  }
  return dict;
}

Object reduced(World& w, const Object& list, std::string_view op, std::optional<Object> total) {
  for (const Object& item : list.container().sequence())
    total = total ? call_number_builtin(w, op, {*total, item}) : item;
  if (!total) throw Raised{"the list is empty"};
  return *total;
}

Object sorted(World& w, const Objects& in) {
  Objects items = in[0].container().sequence();
  std::ranges::stable_sort(items, {}, [](const Object& item) { return item.plain().number(); });
  return w.heap.list(std::move(items));
}

Object broadcast_sizes(World& w, const Objects& in) {
  const auto shape_of = [](const Object& list) {
    Shape shape;
    for (const Object& size : list.container().sequence()) shape.push_back(size.plain().size());
    return shape;
  };
  Objects sizes;
  for (const Dim& size : w.b.broadcast(shape_of(in[0]), shape_of(in.at(1)))) sizes.push_back(Object::of(size));
  return w.heap.list(std::move(sizes));
}

/// `stack` and `cat` of a list of flexible length.
Object assembled(World& w, std::string_view name, const Objects& in) {
  const Value rows = in[0].container().items[0].plain().tensor().read(w.b);
  const int64_t axis = wrap_axis(in.size() > 1 ? in[1].integer() : 0, rows.rank() - (name == "cat" ? 1 : 0));
  const Value stacked = w.b.move_axis(rows, 0, axis);
  if (name == "stack") return Argument(stacked);
  return Argument(w.b.reshape(stacked, stacked.shape().spliced(axis, 2, {stacked.dim(axis) * stacked.dim(axis + 1)})));
}

struct Builtin {
  std::string_view name;
  Object (*call)(World&, const Objects&);
};

const Objects& items_in(const Objects& in) { return in[0].container().sequence(); }
Object optional_at(const Objects& in, size_t position) { return position < in.size() ? in[position] : Object(); }

constexpr Builtin kBuiltins[] = {
    {"len", length},
    {"eq", [](World& w, const Objects& in) { return boolean(equality(w, in[0], in.at(1))); }},
    {"ne", [](World& w, const Objects& in) { return boolean(negation(equality(w, in[0], in.at(1)))); }},
    {"__contains__", contains},
    {"add", joined},
    {"mul", repeated},
    {"slice",
     [](World& w, const Objects& in) {
       return slice_of(w, in[0], optional_at(in, 1), optional_at(in, 2), in.size() > 3 ? in[3].integer() : 1);
     }},
    {"list", [](World& w, const Objects& in) -> Object { return w.heap.list(items_in(in)); }},
    {"copy",
     [](World& w, const Objects& in) -> Object {
       return w.heap.add({in[0].container().kind, items_in(in)});
     }},
    {"dict", dict_from},
    {"append", [](World& w, const Objects& in) { return extend(w, in[0].container(), {in.at(1)}); }},
    {"extend",
     [](World& w, const Objects& in) { return extend(w, in[0].container(), in.at(1).container().sequence()); }},
    {"add_", [](World& w, const Objects& in) { return extend(w, in[0].container(), in.at(1).container().sequence()); }},
    {"insert", insert},
    {"pop", pop},
    {"Delete", pop},
    {"_set_item", set_item},
    {"update", update},
    {"clear", [](World&, const Objects& in) { return in[0].container().sequence_to_change().clear(), Object(); }},
    {"reverse",
     [](World&, const Objects& in) { return std::ranges::reverse(in[0].container().sequence_to_change()), Object(); }},
    {"sorted", sorted},
    {"index",
     [](World& w, const Objects& in) {
       const std::optional<size_t> at = find(w, in[0].container(), in.at(1));
       if (!at) throw Raised{"the item is not in the list"};
       return Object::of(Dim(static_cast<int64_t>(*at)));
     }},
    {"get",
     [](World& w, const Objects& in) {
       const std::optional<size_t> at = find(w, in[0].container(), in.at(1));
       return at ? items_in(in).at(*at + 1) : optional_at(in, 2);
     }},
    {"keys", [](World& w,
                const Objects& in) { return entries(w, in[0], [](const Object& key, const Object&) { return key; }); }},
    {"values",
     [](World& w, const Objects& in) {
       return entries(w, in[0], [](const Object&, const Object& value) { return value; });
     }},
    {"items",
     [](World& w, const Objects& in) {
       return entries(w, in[0], [&](const Object& key, const Object& value) -> Object {
         return w.heap.tuple({key, value});
       });
     }},
    {"sum", [](World& w, const Objects& in) { return reduced(w, in[0], "add", Object::of(Dim(0))); }},
    {"all", [](World& w, const Objects& in) { return reduced(w, in[0], "logical_and", Object::of(true)); }},
    {"any", [](World& w, const Objects& in) { return reduced(w, in[0], "logical_or", Object::of(false)); }},
    {"_infer_size", broadcast_sizes},
    {"format", [](World& w, const Objects& in) { return filled_in(w, in[0].text(), in); }},
    {"percentFormat", percent_format},
    {"startswith", [](World&, const Objects& in) { return Object::of(in[0].text().starts_with(in.at(1).text())); }},
    {"endswith", [](World&, const Objects& in) { return Object::of(in[0].text().ends_with(in.at(1).text())); }},
    {"device", [](World&, const Objects& in) { return in[0]; }},
    {"prim.type", [](World&, const Objects&) { return Object::of(std::string("cpu")); }},
};

}  // namespace

std::optional<Object> call_collection_builtin(World& world, std::string_view name, const Objects& arguments) {
  if (name == "dict" && arguments.empty()) return world.heap.add({Kind::dict});
  if (name == "str" && arguments.size() == 1) return text(world, describe(arguments[0]));
  if (name == "mul" && arguments.size() == 2 && arguments[0].is_number() && arguments[1].as_container() != nullptr)
    return repeated(world, {arguments[1], arguments[0]});
  if (arguments.empty()) return std::nullopt;
  const Container* container = arguments[0].as_container();
  if (container == nullptr && arguments[0].as_text() == nullptr && !arguments[0].is_none()) return std::nullopt;
  if (container != nullptr && container->kind == Kind::rows && (name == "stack" || name == "cat"))
    return assembled(world, name, arguments);
  if ((name == "prim.min" || name == "prim.max") && arguments.size() == 1)
    return reduced(world, arguments[0], name, std::nullopt);
  const auto* builtin = std::ranges::find(kBuiltins, name, &Builtin::name);
  if (builtin == std::end(kBuiltins)) return std::nullopt;
  return builtin->call(world, arguments);
}

bool is_collection_builtin(std::string_view name) {
  return name == "str" || std::ranges::count(kBuiltins, name, &Builtin::name) > 0;
}

Object item_of(World& world, const Object& container, const Object& key) {
  if (container.as_unknown() != nullptr && !container.is_uninitialized()) return container;
  const Container& contents = container.container();
  if (contents.kind == Kind::rows)
    return call_op(world.b, "select", {{{}, contents.items[0].plain()}, {{}, Argument::of(Dim(0))}, {{}, key.plain()}},
                   {});
  if (contents.kind != Kind::dict) return contents.sequence()[position_of(contents.items, key)];
  const std::optional<size_t> at = find(world, contents, key);
  if (!at) throw Raised{"KeyError: " + describe(key)};
  return contents.items.at(*at + 1);
}

Object slice_of(World& world, const Object& container, const Object& start, const Object& stop, int64_t step) {
  check(step != 0, "a slice's step is zero");
  const int64_t size = length(world, {container}).integer();
  const auto bound = [&](const Object& given, int64_t lowest, int64_t highest, int64_t usual) {
    if (given.is_none()) return usual;
    return std::clamp(given.integer() < 0 ? given.integer() + size : given.integer(), lowest, highest);
  };
  const int64_t first = step > 0 ? bound(start, 0, size, 0) : bound(start, -1, size - 1, size - 1);
  const int64_t end = step > 0 ? bound(stop, 0, size, size) : bound(stop, -1, size - 1, -1);
  std::string letters;
  Objects items;
  for (int64_t at = first; step > 0 ? at < end : at > end; at += std::clamp(step, -size, size)) {
    if (container.as_text() != nullptr) {
      letters += container.text()[at];
    } else {
      items.push_back(container.container().sequence()[at]);
    }
  }
  if (container.as_text() != nullptr) return text(world, letters);
  return world.heap.add({container.container().kind, std::move(items)});
}

}  // namespace transom::torch::script
