#include "formats/coreai/read/entry_points.h"

#include <algorithm>
#include <set>

#include "import/size_record.h"

namespace transom::coreai {
namespace {

std::vector<ValueType> input_types(const Function& function) {
  std::vector<ValueType> types;
  for (const ValueId argument : function.body.arguments) types.push_back(function.types[argument]);
  return types;
}

bool differ_only_in_sizes(const ValueType& a, const ValueType& b) {
  return a.kind == b.kind && a.element == b.element && a.pixels == b.pixels && a.rank() == b.rank();
}

/// Whether the shapes of the inputs alone tell which of the functions is meant.
bool are_one_model(const std::vector<const Function*>& variants) {
  const Function& first = *variants[0];
  std::set<std::vector<Ints>> seen;
  return std::ranges::all_of(variants, [&](const Function* other) {
    std::vector<Ints> shapes;
    for (const ValueType& type : input_types(*other)) shapes.push_back(type.shape);
    return std::ranges::equal(first.inputs, other->inputs, {}, &Function::Input::name, &Function::Input::name) &&
           first.outputs == other->outputs && std::ranges::all_of(input_types(*other), &ValueType::is_fixed) &&
           std::ranges::equal(input_types(first), input_types(*other), differ_only_in_sizes) &&
           std::ranges::equal(first.output_types, other->output_types, differ_only_in_sizes) &&
           seen.insert(shapes).second;
  });
}

}  // namespace

std::vector<EntryPoint> entry_points(const Package& package) {
  std::map<std::string, std::vector<const Function*>> families;
  std::set<std::string_view> names;
  for (const Function& function : package.asset.functions) {
    check(names.insert(function.name).second, "two functions are named \"{}\"", function.name);
  }
  // Apple names such functions after `main`. Ours may have any name, under which their sizes are recorded.
  const auto family_of = [&](const std::string& name) {
    for (size_t end = name.rfind('_'); end != std::string::npos && end > 0; end = name.rfind('_', end - 1)) {
      const std::string stem = name.substr(0, end);
      if (!names.contains(stem) && (stem == kMainFunction || package.metadata.contains(SizeRecord::key_of(stem))))
        return stem;
    }
    return name;
  };
  std::vector<std::string> order;
  for (const Function& function : package.asset.functions) {
    if (function.is_private) continue;
    const std::string family = family_of(function.name);
    if (!families.contains(family)) order.push_back(family);
    families[family].push_back(&function);
  }

  std::vector<EntryPoint> found;
  for (const std::string& name : order) {
    const std::vector<const Function*>& variants = families[name];
    if (variants.size() > 1 && are_one_model(variants)) {
      found.push_back({name, variants});
      continue;
    }
    for (const Function* function : variants) found.push_back({function->name, {function}});
  }
  check(!found.empty(), "the model has no public function");
  std::ranges::stable_partition(found, [](const EntryPoint& entry) { return entry.name == kMainFunction; });
  return found;
}

}  // namespace transom::coreai
