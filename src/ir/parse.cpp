#include "ir/parse.h"

#include <algorithm>
#include <map>

#include "ir/builder.h"
#include "shape/syntax.h"
#include "support/scanner.h"
#include "support/text.h"
#include "tensor/cast.h"

namespace transom {
namespace {

Op op_named(std::string_view name) {
  for (Op& op : all_named_ops()) {
    if (op.name() == name) return op;
  }
  fail("there is no op named {}", name);
}

class GraphParser {
 public:
  explicit GraphParser(std::string_view text) : in_(text) {}

  Graph parse() && {
    if (in_.accept("sizes")) {
      do {
        const std::string name(in_.identifier());
        in_.expect(":");
        symbols_[name] = Dim::symbol(name, parse_range(in_));
      } while (in_.accept(","));
    }
    for (auto& [name, type] : parameters()) values_[name] = b_.input(std::move(type));
    Values outputs = block();
    in_.expect_end();
    return std::move(b_).finish(std::move(outputs));
  }

 private:
  std::vector<std::pair<std::string_view, Type>> parameters() {
    std::vector<std::pair<std::string_view, Type>> list;
    in_.expect("(");
    in_.list_until(")", [&] {
      const std::string_view name = in_.identifier();
      in_.expect(":");
      list.emplace_back(name, type());
    });
    return list;
  }

  Values block() {
    in_.expect("{");
    while (!in_.accept("return")) {
      if (in_.accept("require")) {
        b_.require(parse_condition(in_, [&](std::string_view name, Scanner&) { return symbol(name); }),
                   "a guard is true");
      } else {
        statement();
      }
      in_.expect(";");
    }
    Values results;
    in_.list_until("}", [&] { results.push_back(value(in_.identifier())); });
    return results;
  }

  const Region* region() {
    const auto list = parameters();
    Types types;
    for (const auto& entry : list) types.push_back(entry.second);
    const auto outer = values_;
    const Region* built = b_.region(types, [&](const Values& arguments) {
      for (size_t i = 0; i < list.size(); ++i) values_[list[i].first] = arguments[i];
      return block();
    });
    values_ = outer;
    return built;
  }

  void statement() {
    std::vector<std::pair<std::string_view, std::optional<Type>>> targets;
    in_.list_until("=", [&] {
      const std::string_view name = in_.identifier();
      targets.emplace_back(name, in_.accept(":") ? std::optional(type()) : std::nullopt);
    });
    const Op op = op_named(in_.identifier());
    Values inputs;
    in_.expect("(");
    in_.list_until(")", [&] {
      const std::string_view name = in_.identifier();
      if (in_.accept("=")) return attribute(op, name);
      inputs.push_back(value(name));
    });
    std::vector<const Region*> regions;
    while (in_.sees("(")) regions.push_back(region());

    const Values results = b_.build_node(op, inputs, regions);
    check(results.size() == targets.size(), "{} has {} results, not {}", op.name(), results.size(), targets.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [name, stated] = targets[i];
      if (stated) check(*stated == results[i].type(), "{} is {}, not {}", name, results[i].type(), *stated);
      values_[name] = results[i];
      b_.offer_label(results[i], std::string(name));
    }
  }

  void attribute(const Op& op, std::string_view name) {
    const std::vector<std::string_view> names = split(op.definition().field_names, ", ");
    const auto found = std::ranges::find(names, name);
    check(found != names.end(), "{} has no attribute {}", op.name(), name);
    std::visit([&](const auto& field) { read(field); }, op.fields()[found - names.begin()]);
  }

  void read(int64_t* number) { *number = in_.integer(); }
  void read(double* number) { *number = in_.number(); }
  void read(Dim* size) {
    *size = parse_dim(in_, [&](std::string_view name, Scanner&) { return symbol(name); });
  }

  void read(bool* flag) {
    *flag = in_.accept("true");
    if (!*flag) in_.expect("false");
  }

  void read(DType* dtype) {
    const std::string_view name = in_.identifier();
    const std::optional<DType> parsed = parse_dtype(name);
    if (!parsed) fail("there is no type named {}", name);
    *dtype = *parsed;
  }

  void read(const EnumField& field) {
    const auto found = std::ranges::find(field.names, in_.identifier());
    if (found == field.names.end()) fail("expected one of {}", join(field.names));
    *field.value = static_cast<uint8_t>(found - field.names.begin());
  }

  template <class T>
  void read(std::vector<T>* list) {
    in_.expect("[");
    in_.list_until("]", [&] { read(&list->emplace_back()); });
  }

  void read(Tensor* tensor) {
    const auto [dtype, shape] = type();
    Ints integers;
    std::vector<double> numbers;
    in_.expect("{");
    in_.list_until("}", [&, inexact = is_inexact(dtype)] {
      inexact ? read(&numbers.emplace_back()) : read(&integers.emplace_back());
    });
    if (is_complex(dtype)) {
      *tensor = from_real_pairs(tensor_of(real_dtype(dtype), shape.followed_by({2}).values(), numbers));
    } else {
      *tensor =
          is_float(dtype) ? tensor_of(dtype, shape.values(), numbers) : integer_tensor(dtype, shape.values(), integers);
    }
  }

  Type type() {
    Type type;
    read(&type.dtype);
    read(&type.shape);
    return type;
  }

  Dim symbol(std::string_view name) {
    const std::string key(name);
    if (!symbols_.contains(key)) symbols_[key] = Dim::symbol(key, {1, Range::kUnbounded});
    return symbols_[key];
  }

  Value value(std::string_view name) const {
    const auto found = values_.find(name);
    check(found != values_.end(), "{} is not defined", name);
    return found->second;
  }

  Scanner in_;
  Builder b_;
  std::map<std::string, Dim> symbols_;
  std::map<std::string_view, Value> values_;
};

}  // namespace

Graph parse_graph(std::string_view text) { return GraphParser(text).parse(); }

}  // namespace transom
