#include "formats/torch/script/loader.h"

#include <algorithm>

#include "compose/quantization.h"
#include "support/error.h"
#include "support/limits.h"

namespace transom::torch::script {
namespace {

using Kind = Pickle::Object::Kind;

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildQuantized = "torch._utils._rebuild_qtensor";
constexpr std::string_view kSchemes[] = {"torch.per_tensor_affine", "torch.per_channel_affine",
                                         "torch.per_channel_affine_float_qparams"};
/// Each stands for its state.
constexpr std::string_view kPackedWeights[] = {"__torch__.torch.classes.quantized.Conv2dPackedParamsBase",
                                               "__torch__.torch.classes.quantized.Conv3dPackedParamsBase",
                                               "__torch__.torch.classes.quantized.EmbeddingPackedParamsBase",
                                               "__torch__.torch.classes.quantized.LinearPackedParamsBase",
                                               "__torch__.torch.classes.rnn.CellParamsBase"};
constexpr std::string_view kComplex = "builtins.complex";
/// Each stands for its first argument.
constexpr std::string_view kWrappers[] = {
    "torch.device",
    "torch._utils._rebuild_parameter",
    "torch.jit._pickle.build_boollist",
    "torch.jit._pickle.build_doublelist",
    "torch.jit._pickle.build_intlist",
    "torch.jit._pickle.build_tensorlist",
    "torch.jit._pickle.restore_type_tag",
};

void expect_known(std::string_view global) {
  const bool is_storage = global.starts_with("torch.") && global.ends_with("Storage");
  check(global.starts_with("__torch__.") || is_storage || global == kRebuildTensor || global == kRebuildQuantized ||
            std::ranges::count(kSchemes, global) > 0 || global == kComplex || global == "collections.OrderedDict" ||
            std::ranges::count(kWrappers, global) > 0,
        "it refers to the Python object {}, which is not plain data", global);
}

std::string child_path(const std::string& path, const std::string& name) {
  return path.empty() ? name : path + "." + name;
}

}  // namespace

Object Loader::load(const std::string& name) {
  return with_context([&] { return name + ".pkl"; },
                      [&] {
                        const Pickle pickle(archive_.read(name + ".pkl"));
                        for (const std::string& global : pickle.globals()) expect_known(global);
                        folder_ = name + "/";
                        converted_.clear();
                        by_storage_.clear();
                        return convert(pickle.root(), name == "data" ? "" : name, 0);
                      });
}

Object Loader::convert(const Pickle::Object& object, const std::string& path, int depth) {
  check(depth < limits::kDataNesting, "its objects are nested more than {} deep", limits::kDataNesting);
  heap_.spend(1 + object.text.size() / 16);
  if (const auto known = converted_.find(&object); known != converted_.end()) return known->second;
  switch (object.kind) {
    case Kind::none: return {};
    case Kind::boolean: return Object::of(object.integer != 0);
    case Kind::integer: return Object::of(Dim(object.integer));
    case Kind::real: return Object::of(object.real);
    case Kind::text: return Object::of(object.text);
    case Kind::call: return converted_[&object] = convert_call(object, path, depth + 1);
    case Kind::global:
    case Kind::persistent: fail("a class or a storage stands where a value should");
    case Kind::tuple:
    case Kind::list:
    case Kind::dict: break;
  }
  check(object.kind != Kind::dict || object.items.size() % 2 == 0, "a dict has a key without a value");
  Container& container = heap_.add({object.kind == Kind::dict   ? Container::Kind::dict
                                    : object.kind == Kind::list ? Container::Kind::list
                                                                : Container::Kind::tuple});
  converted_[&object] = container;
  for (size_t i = 0; i < object.items.size(); ++i) {
    const bool is_named = object.kind == Kind::dict && i % 2 == 1 && object[i - 1].kind == Kind::text;
    container.items.push_back(convert(
        object[i], child_path(path, is_named ? object[i - 1].text.substr(0, 100) : std::to_string(i)), depth + 1));
  }
  return container;
}

Object Loader::convert_call(const Pickle::Object& call, const std::string& path, int depth) {
  check(call[0].kind == Kind::global, "it calls something that is not a class or a function");
  const std::string& function = call[0].text;
  if (function == kRebuildTensor) return convert_tensor(call[1], path);
  if (function == kRebuildQuantized) return convert_quantized(call[1], path, depth);
  if (std::ranges::count(kPackedWeights, function) > 0) return convert(call[2], path, depth);
  if (function == kComplex) return Object::of(std::complex(call[1][0].real, call[1][1].real));
  if (std::ranges::count(kWrappers, function) > 0) return convert(call[1][0], path, depth);
  return convert_instance(call, path, depth);
}

Object Loader::convert_instance(const Pickle::Object& call, const std::string& path, int depth) {
  const Class* type = code_.find_class(call[0].text);
  check(type != nullptr, "the archive has no code for the class {}", call[0].text);
  Container& instance = heap_.add({.kind = Container::Kind::instance, .type = type, .path = path});
  converted_[&call] = instance;
  if (type->base == "Enum") {
    const Object& value = instance.fields["value"] = convert(call[1], path, depth);
    for (const auto& [name, constant] : type->constants) {
      if (is_same(constant.literal, value)) instance.fields["name"] = Object::of(name);
    }
    return instance;
  }
  const Object state = convert(call[2], path, depth);
  if (type->methods.contains("__setstate__")) {
    interpreter_.call_entry(instance, "__setstate__", {state});
    return instance;
  }
  const Objects& entries = state.container().sequence();
  for (size_t i = 0; i + 1 < entries.size(); i += 2) instance.fields[entries[i].text()] = entries[i + 1];
  return instance;
}

/// The fifth argument is the scheme, the scale, the zero point, and perhaps their axis.
Object Loader::convert_quantized(const Pickle::Object& arguments, const std::string& path, int depth) {
  const Pickle::Object& scheme = arguments[4];
  const auto part = [&](size_t index, const char* name) {
    return convert(scheme[index], child_path(path, name), depth).plain().to_value(b_, DType::f32);
  };
  const bool has_axis = scheme.items.size() > 3;
  const compose::Quantization map{part(1, "scale"), part(2, "zero_point"), has_axis ? scheme[3].integer : 0};
  const Value integers = convert_tensor(arguments, path).plain().tensor().read(b_);
  const TensorRef tensor(compose::dequantize(b_, integers, map));
  if (!has_axis) tensor.set_grid({scheme[1].real, scheme[2].integer, integers.dtype()});
  return Argument(tensor);
}

Object Loader::convert_tensor(const Pickle::Object& arguments, const std::string& path) {
  const PickledTensor stored(arguments);
  const auto read = [&] { return with_context([&] { return path; }, [&] { return stored.read(archive_, folder_); }); };
  const TensorRef tensor(make_value_({weights_.size(), path, stored, read}));
  if (element_count(stored.shape) == 0 || stored.layout.strides == contiguous_strides(stored.shape))
    mark_contiguous(tensor);
  if (const auto [first, is_new] = by_storage_.try_emplace(stored.storage, tensor); !is_new)
    tensor.may_share_with(first->second);
  weights_.push_back({path, tensor});
  return Argument(tensor);
}

}  // namespace transom::torch::script
