#include "ir/inputs.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "ir/program.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor/cast.h"

namespace transom {
namespace {

constexpr std::string_view kExportAgain = "export the model again with dynamic_shapes that allow it";

class Resolver {
 public:
  Resolver(const DeclaredInputs& declared, const InputRequests& requests) : declared_(declared), requests_(requests) {
    result_.names = declared.names;
    for (const Type& type : declared.types) result_.passed_dtypes.push_back(type.dtype);
  }

  ResolvedInputs resolve() && {
    for (const auto& [name, value] : requests_.fixed) fix(name, value);
    std::vector<std::string> open = declared_.names;
    std::erase_if(open, [&](const std::string& name) { return requests_.fixed.contains(name); });
    check(requests_.inputs.size() <= open.size(), "{} inputs are described, but the model has {}: {}",
          requests_.inputs.size(), open.size(), join(open));
    const std::vector<InputSpec> specs = in_order_of(open, requests_.inputs);
    auto spec = specs.begin();
    for (size_t i = 0; i < declared_.names.size(); ++i) {
      if (result_.fixed_values.contains(i)) continue;
      with_context([&] { return fmt::format("input \"{}\" ({})", declared_.names[i], declared_.types[i]); },
                   [&] { apply(*spec++, i); });
    }
    for (const auto& fixed : std::views::reverse(result_.fixed_values))
      result_.names.erase(result_.names.begin() + static_cast<ptrdiff_t>(fixed.first));
    for (const Type& type : declared_.types) {
      for (const Dim& size : type.shape) keep_unmentioned(size);
      Shape& shape = result_.types.emplace_back(Type{type.dtype, {}}).shape;
      for (const Dim& size : type.shape) shape.push_back(input_size(size));
    }
    check_names();
    return std::move(result_);
  }

 private:
  void fix(const std::string& name, std::optional<double> value) {
    const size_t index = std::ranges::find(declared_.names, name) - declared_.names.begin();
    check(index < declared_.names.size(), "the model has no input \"{}\" to fix; it has {}", name,
          join(declared_.names));
    const Type& type = declared_.types[index];
    check(value.has_value(), "the input \"{}\" cannot be None; only an argument of TorchScript can", name);
    check(type.shape.is_constant(), "the input \"{}\" is {}, and only one of a fixed shape can be fixed", name, type);
    check(is_inexact(type.dtype) || to_double(tensor_of(type.dtype, {}, {*value})) == *value,
          "the input \"{}\" is {}, and cannot be {}", name, type, *value);
    result_.fixed_values[index] = *value;
  }

  void apply(const InputSpec& spec, size_t index) {
    const Type& type = declared_.types[index];
    if (!spec.name.empty()) result_.names[index] = spec.name;
    if (spec.dtype && *spec.dtype != type.dtype) result_.passed_dtypes[index] = *spec.dtype;
    check(is_complex(result_.passed_dtypes[index]) == is_complex(type.dtype), "cannot be passed as {}",
          result_.passed_dtypes[index]);
    if (!spec.shape || (type.rank() == 0 && *spec.shape == std::vector<AxisSpec>{int64_t{1}})) return;
    const std::span<const AxisSpec> axes = axes_for(spec, type.rank());
    check(std::ssize(axes) == type.rank(), "has {} axes, not {}", type.rank(), axes.size());
    for (int axis = 0; axis < type.rank(); ++axis)
      with_context([&] { return fmt::format("axis {}", axis); }, [&] { apply(axes[axis], type.shape[axis]); });
  }

  void apply(const AxisSpec& spec, const Dim& declared) {
    const std::optional<Affine> form = as_affine(declared);
    if (form && replacement_of(form->symbol) == nullptr) {
      const Dim wanted = size_for(spec, declared);
      if (form->scale != 1) result_.guards.push_back(divides(form->scale, wanted - form->offset));
      check(form->scale == 1 || prove(result_.guards.back()) != Truth::no, "{} does not have the form {}", wanted,
            declared);
      result_.replacements.emplace_back(form->symbol, floor_div(wanted - form->offset, form->scale));
      requested_.emplace_back(declared, wanted);
      return;
    }
    // The file fixes this size, or ties it to one that is already resolved.
    const Dim tied = input_size(declared);
    const Dim wanted = size_for(spec, declared, &tied);
    check(wanted == tied, "the model has {} here, not {}; {}", tied, wanted, kExportAgain);
  }

  /// A declared `2*s` that is requested as H stays H, where translating it would give `2*(H//2)`.
  Dim input_size(const Dim& declared) const {
    const auto found = std::ranges::find(requested_, declared, &std::pair<Dim, Dim>::first);
    return found == requested_.end() ? result_.translate(declared) : found->second;
  }

  /// `tied` is what the size must equal, if that is already decided. A new name then only narrows it.
  Dim size_for(const AxisSpec& spec, const Dim& declared, const Dim* tied = nullptr) {
    const Range allowed = declared.range();
    if (const auto* fixed = std::get_if<int64_t>(&spec)) {
      check(allowed.contains(*fixed), "the model allows {}, not {}; {}", spell(allowed), *fixed, kExportAgain);
      return *fixed;
    }
    const auto& name = std::get<std::string>(spec);
    if (const auto known = named_.find(name); known != named_.end()) {
      if (tied == nullptr) check_inside(name, known->second.range(), allowed);
      return known->second;
    }
    const SizeSpec* size = find_size(name);
    Range range = size != nullptr ? Range{size->lowest, size->highest.value_or(allowed.highest)} : allowed;
    // A request without any bound keeps both of the model's.
    if (size != nullptr && size->lowest == 1 && !size->highest) range.lowest = std::max<int64_t>(allowed.lowest, 1);
    check_inside(name, range, allowed);
    if (tied != nullptr) {
      result_.guards.push_back(less_equal(range.lowest, *tied));
      if (range.is_bounded()) result_.guards.push_back(less_equal(*tied, range.highest));
      return named_[name] = *tied;
    }
    const Dim symbol = Dim::symbol(name, range);
    const int64_t fallback =
        std::clamp(declared_.default_sizes.find(declared).value_or(0), range.lowest, range.highest);
    const int64_t usual = size != nullptr ? size->usual.value_or(fallback) : fallback;
    check(range.contains(usual), "the default {} of {} is outside {}", usual, name, range);
    if (!symbol.is_constant()) result_.default_sizes.bind(symbol, usual);
    return named_[name] = symbol;
  }

  /// Symbols that no requested shape reached keep their name, by which they can still be given a range.
  void keep_unmentioned(const Dim& size) {
    for (const Dim& symbol : size.symbols()) {
      if (replacement_of(symbol) != nullptr) continue;
      std::string name = symbol.as_symbol()->name;
      while (named_.contains(name)) name += '_';
      result_.replacements.emplace_back(symbol, size_for(name, symbol));
    }
  }

  void check_names() const {
    std::vector<std::string> known;
    for (const auto& entry : named_) known.push_back(entry.first);
    for (const SizeSpec& size : requests_.sizes) {
      check(find_size(size.name) == &size, "the size {} is described twice; for several values, give a list",
            size.name);
      check(named_.contains(size.name), "the model has no size named {}; it has {}", size.name,
            known.empty() ? "only fixed sizes" : join(known));
    }
    std::set<std::string_view> seen;
    for (const std::string& name : result_.names) check(seen.insert(name).second, "two inputs are named \"{}\"", name);
  }

  static std::string spell(Range range) {
    return range.lowest == range.highest ? "only " + std::to_string(range.lowest) : range.str();
  }

  static void check_inside(const std::string& name, Range range, Range allowed) {
    check(range.lowest <= range.highest, "the range {} of {} is empty", range, name);
    check(allowed.contains(range.lowest) && allowed.contains(range.highest),
          "{} is to be {}, but the model allows {}; {}", name, range, spell(allowed), kExportAgain);
  }

  const SizeSpec* find_size(const std::string& name) const {
    const auto found = std::ranges::find(requests_.sizes, name, &SizeSpec::name);
    return found == requests_.sizes.end() ? nullptr : &*found;
  }

  const Dim* replacement_of(const Dim& symbol) const {
    const auto found = std::ranges::find(result_.replacements, symbol, &std::pair<Dim, Dim>::first);
    return found == result_.replacements.end() ? nullptr : &found->second;
  }

  const DeclaredInputs& declared_;
  const InputRequests& requests_;
  ResolvedInputs result_;
  std::map<std::string, Dim> named_;
  std::vector<std::pair<Dim, Dim>> requested_;
};

}  // namespace

Dim ResolvedInputs::translate(const Dim& declared) const {
  return substitute(declared, [&](const Dim& symbol) {
    const auto found = std::ranges::find(replacements, symbol, &std::pair<Dim, Dim>::first);
    return found == replacements.end() ? symbol : found->second;
  });
}

std::span<const AxisSpec> axes_for(const InputSpec& spec, int rank) {
  std::span<const AxisSpec> axes(spec.shape.value());
  while (spec.image && std::ssize(axes) > std::max(rank, 2) && axes[0] == AxisSpec(int64_t{1})) axes = axes.subspan(1);
  return axes;
}

std::vector<InputSpec> in_order_of(const std::vector<std::string>& names, const std::vector<InputSpec>& described) {
  std::map<std::string_view, size_t> open_places;
  for (size_t i = 0; i < names.size(); ++i) open_places.emplace(names[i], i);
  std::vector<const InputSpec*> placed(std::max(names.size(), described.size()));
  std::vector<const InputSpec*> others;
  for (const InputSpec& spec : described) {
    const auto place = open_places.extract(spec.name);
    (place ? placed[place.mapped()] : others.emplace_back()) = &spec;
  }
  std::vector<InputSpec> ordered;
  auto next = others.begin();
  for (const InputSpec* spec : placed)
    ordered.push_back(spec != nullptr ? *spec : next != others.end() ? **next++ : InputSpec());
  return ordered;
}

size_t function_position(const std::vector<std::string>& functions, const std::string& name) {
  if (name.empty() || (functions.empty() && name == kMainFunction)) return 0;
  const auto found = std::ranges::find(functions, name);
  check(found != functions.end(), "the model has no function \"{}\"; it has {}", name,
        functions.empty() ? std::string(kMainFunction) : join(functions));
  return found - functions.begin();
}

ResolvedInputs resolve_inputs(const DeclaredInputs& declared, const InputRequests& requests) {
  return Resolver(declared, requests).resolve();
}

}  // namespace transom
