#include "formats/coreml/program/compress.h"

#include <algorithm>
#include <utility>

#include "formats/coreml/program/encoded_weights.h"
#include "formats/coreml/program/read/reader.h"
#include "formats/coreml/schema.h"
#include "ir/builder.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "weights/encoded_tensor.h"

namespace transom::coreml {
namespace {

namespace fs = std::filesystem;
using namespace compression;

bool is_decompression(const Operation& op) { return op.type.starts_with("constexpr_"); }

std::string name_of(const Operation& op) {
  return op.name.empty() && !op.outputs.empty() ? op.outputs[0].name : op.name;
}

void for_each_operation(const Block& block, FunctionRef<void(const Operation&)> visit) {
  for (const Operation& op : block.operations) {
    visit(op);
    for (const Block& inner : op.blocks) for_each_operation(inner, visit);
  }
}

/// What the scheme asks for that came with iOS 18, if anything.
std::string_view newer_form(const Scheme& scheme) {
  if (const auto* method = std::get_if<Quantize>(&scheme.method)) {
    if (method->bits == 4) return "4-bit quantization";
    if (method->granularity == Quantize::Granularity::block) return "quantization in blocks";
  }
  if (const auto* method = std::get_if<Palettize>(&scheme.method)) {
    if (method->bits == 3) return "3-bit palettization";
    if (method->vector_length > 1) return "palettization of vectors";
    if (method->scales_channels) return "palettization with a scale for each channel";
    if (method->group_size > 0) return "palettization in groups of channels";
  }
  return {};
}

/// The ops that read each name. A part of a compressed weight has an entry without any.
std::map<std::string, std::vector<Use>> find_uses(const Block& main) {
  std::map<std::string, std::vector<Use>> uses;
  std::set<std::string> compressed;
  std::set<std::string> true_flags;
  for_each_operation(main, [&](const Operation& op) {
    if (op.type == "const" && op.outputs[0].type == MilType{MilDType::boolean, {}} && to_double(op.value) != 0)
      true_flags.insert(op.outputs[0].name);
    const auto is_set = [&](const std::string& flag) {
      return op.inputs.contains(flag) && !op.inputs.at(flag).empty() && true_flags.contains(op.inputs.at(flag)[0]);
    };
    for (const auto& [parameter, names] : op.inputs) {
      Use use{op.type, name_of(op), {}, parameter == "weight" && (op.type == "conv" || op.type == "linear"), parameter};
      if (op.type == "conv_transpose") use.axes = {1, 0};
      if (op.type == "matmul")
        use.axes = ChannelAxes::of_matrix((parameter == "y") == is_set("transpose_" + parameter));
      for (const std::string& name : names) uses[name].push_back(use);
      if (is_decompression(op)) compressed.insert(names.begin(), names.end());
    }
  });
  for (const std::string& name : compressed) uses[name].clear();
  return uses;
}

/// iOS 16 gives some ops further parameters, and a device supplies no defaults.
void raise_to_ios16(MilModel& model) {
  const auto zero = [](DType dtype) { return tensor_of(dtype, {}, {0}); };
  edit_operations(model.main, [&](Operation& op, Operations& before) {
    Binder binder(op, before);
    if (op.type == "gather" || op.type == "gather_nd") binder.bind("batch_dims", zero(DType::i32));
    if (op.type == "crop_resize") binder.bind("pad_value", zero(dtype_of(op.outputs.at(0).type.dtype)));
    if (op.type != "topk") return;
    for (const char* flag : {"sort", "return_indices"}) binder.bind(flag, tensor_of(DType::boolean, {}, {1}));
  });
  model.version = std::max(model.version, kIos16);
  model.opset = opset_name(kIos16);
}

/// Computes the results of the ops that decompress, as the reader does. It has to see all ops in order.
class Decompressor {
 public:
  explicit Decompressor(int version) : version_(version) {}

  /// As `const` ops. Empty for an op that is not constant.
  Operations results_of(const Operation& op) {
    Operations results = op.type == "const" ? Operations{op} : is_decompression(op) ? decompressed(op) : Operations();
    for (const Operation& result : results) constants_[result.outputs[0].name] = result;
    return results;
  }

 private:
  Operations decompressed(const Operation& op) const {
    MilModel alone;
    alone.version = version_;
    for (const auto& entry : op.inputs) {
      for (const std::string& name : entry.second) {
        if (constants_.contains(name)) alone.main.operations.push_back(constants_.at(name));
      }
    }
    alone.main.operations.push_back(op);
    for (const Variable& output : op.outputs) alone.main.outputs.push_back(output.name);
    const Program program = mil::read(alone, {});
    Operations results;
    for (const Variable& output : op.outputs) {
      const Tensor* value = constant_of(program.graph.outputs()[results.size()]);
      check(value != nullptr, "\"{}\" is not a constant", output.name);
      results.push_back({.type = "const", .outputs = {output}, .value = *value});
    }
    return results;
  }

  int version_;
  std::map<std::string, Operation> constants_;
};

std::set<std::string> parts_of_weights(const Block& main) {
  std::set<std::string> parts;
  for_each_operation(main, [&](const Operation& op) {
    if (!is_decompression(op)) return;
    for (const auto& entry : op.inputs) parts.insert(entry.second.begin(), entry.second.end());
  });
  return parts;
}

/// Returns whether it dropped any op.
bool drop_ops(Block& block, const std::set<std::string>& names) {
  const auto is_dropped = [&](const Variable& result) {
    return names.contains(result.name) && std::ranges::count(block.outputs, result.name) == 0;
  };
  bool has_dropped = std::erase_if(block.operations, [&](const Operation& op) {
                       return op.type.starts_with("const") && std::ranges::all_of(op.outputs, is_dropped);
                     }) > 0;
  for (Operation& op : block.operations) {
    for (Block& inner : op.blocks) has_dropped |= drop_ops(inner, names);
  }
  return has_dropped;
}

/// Drops those of `parts` that nothing reads any more.
void drop_unread(Block& main, const std::set<std::string>& parts) {
  for (bool has_dropped = true; has_dropped;) {
    std::set<std::string> unread = parts;
    for (const auto& entry : find_uses(main)) unread.erase(entry.first);
    has_dropped = drop_ops(main, unread);
  }
}

/// Everything outside the program is copied as it is, so that nothing depends on Transom understanding it.
void rewrite(const StoredModel& from, const fs::path& to, FunctionRef<void(MilModel&)> change) {
  const Container container = open_container(from);
  MilModel mil = decode_program(container);
  check(mil.functions.size() <= 1, "the weights of a model with several functions cannot be changed");
  change(mil);
  write_package({&mil, 1}, described_like(container, mil.version), to);
}

void expect_version(std::string_view form, int version) {
  check(version >= kIos18 || form.empty(),
        "{} needs iOS 18, and this model is for iOS {}; convert it with minimum_deployment_target=target.iOS18, or "
        "--target ios18",
        form, ios_of_version(version));
}

/// Returns whether any weight changed.
bool compress_constants(Block& main, int version, Compressor& compressor) {
  std::map<std::string, std::vector<Use>> uses = find_uses(main);
  bool changed = false;
  edit_operations(main, [&](Operation& op, Operations& before) {
    compressor.note_op(op.type, name_of(op));
    if (op.type != "const" || op.outputs[0].type.rank() == 0) return;
    const compression::Candidate weight{name_of(op), op.value, uses[op.outputs[0].name]};
    const Scheme* scheme = compressor.scheme_for(weight);
    if (scheme == nullptr) return;
    expect_version(newer_form(*scheme), version);
    const auto replace = [&]<class Form>(const Form& form) {
      if constexpr (std::is_same_v<Form, VectorPalettized>) store_vectors(form, op, before);
      if constexpr (std::is_constructible_v<Encoding, Form>) store_encoded(form, version, op, before);
      changed |= !std::is_same_v<Form, Skipped>;
    };
    std::visit(replace, compressor.compress(weight, *scheme));
  });
  return changed;
}

/// Pruning goes with either other method, in any order, and a palette's tables can be quantized.
void compress_further(Candidate weight, Encoding old, const Scheme& scheme, Compressor& compressor, Operation& op,
                      Operations& before) {
  const auto* quantize = std::get_if<Quantize>(&scheme.method);
  const auto* palettize = std::get_if<Palettize>(&scheme.method);
  const bool prunes = quantize == nullptr && palettize == nullptr;
  if (const auto* palette = std::get_if<Palettized>(&old); palette != nullptr && quantize != nullptr) {
    check(quantize->granularity == Quantize::Granularity::tensor,
          "the tables of a palette are quantized per_tensor; set that granularity");
    weight.value = palette->tables;
    const Outcome tables = compressor.compress(weight, scheme);
    if (const auto* integers = std::get_if<Quantized>(&tables))
      store_with_integer_tables(*palette, *integers, op, before);
    return;
  }
  if (std::holds_alternative<Pruned>(old) == prunes || (palettize != nullptr && palettize->vector_length > 1))
    return compressor.skip(weight, "its form does not go with this method");
  if (auto* integers = std::get_if<Quantized>(&old)) integers->bits = fewest_bits(*integers) <= 4 ? 4 : 8;
  if (!prunes) weight.mask = std::get<Pruned>(old).mask;
  const auto replace = [&]<class Form>(const Form& form) {
    if constexpr (std::is_same_v<Form, Pruned>) {
      store_sparse(old, form.mask, op, before);
    } else if constexpr (std::is_constructible_v<Encoding, Form>) {
      store_sparse(form, std::get<Pruned>(old).mask, op, before);
    }
  };
  std::visit(replace, compressor.compress(weight, scheme));
}

void compress_jointly(Block& main, int version, Compressor& compressor) {
  expect_version("joint compression", version);
  std::map<std::string, std::vector<Use>> uses = find_uses(main);
  const std::set<std::string> parts = parts_of_weights(main);
  std::set<std::string> joint_parts;
  Decompressor decompressor(version);
  edit_operations(main, [&](Operation& op, Operations& before) {
    compressor.note_op(op.type, name_of(op));
    const Operations results = decompressor.results_of(op);
    if (!is_decompression(op)) return;
    const bool is_joint = std::ranges::any_of(
        op.inputs, [&](const auto& entry) { return !entry.second.empty() && joint_parts.contains(entry.second[0]); });
    const Candidate weight{name_of(op), results.back().value, uses[op.outputs.back().name]};
    // A palette with scales is one form in two ops.
    if (op.type != "constexpr_lut_to_dense" || is_joint) {
      for (const Variable& output : op.outputs) joint_parts.insert(output.name);
    }
    const Scheme* scheme = compressor.scheme_for(weight);
    if (scheme == nullptr) return;
    const std::optional<Encoding> old = encoding_of(weight.value);
    if (is_joint || !old || op.inputs.contains("vector_axis"))
      return compressor.skip(weight, "its form cannot be compressed further");
    // The old parts are still there, under names that the new ones would take.
    const std::string name = std::exchange(op.outputs[0].name, op.outputs[0].name + "_joint");
    compress_further(weight, *old, *scheme, compressor, op, before);
    op.outputs[0].name = name;
  });
  drop_unread(main, parts);
}

}  // namespace

std::vector<std::string> compress_weights(const StoredModel& from, const fs::path& to, Compressor& compressor) {
  std::vector<std::string> warnings;
  rewrite(from, to, [&](MilModel& mil) {
    const int version = opset_version(mil);
    const bool is_joint = compressor.plan().is_joint;
    if (is_joint) compress_jointly(mil.main, version, compressor);
    const bool changed = !is_joint && compress_constants(mil.main, version, compressor);
    warnings = compressor.finish();
    if (!changed || version >= kIos16) return;
    raise_to_ios16(mil);
    warnings.emplace_back("The model now needs iOS 16, which is the first with compressed weights.");
  });
  return warnings;
}

std::vector<std::string> decompress_weights(const StoredModel& from, const fs::path& to) {
  std::set<std::string> parts;
  rewrite(from, to, [&](MilModel& mil) {
    parts = parts_of_weights(mil.main);
    Decompressor decompressor(opset_version(mil));
    edit_operations(mil.main, [&](Operation& op, Operations& before) {
      const Operations results = decompressor.results_of(op);
      if (!is_decompression(op)) return;
      before.insert(before.end(), results.begin(), results.end() - 1);
      op = results.back();
    });
    drop_unread(mil.main, parts);
  });
  if (!parts.empty()) return {};
  return {"The model has no compressed weights."};
}

std::vector<Candidate> list_weights(const StoredModel& model) {
  const Container container = open_container(model);
  check(container.is_program(), "only an ML Program's weights can be listed");
  const MilModel mil = decode_program(container);
  std::map<std::string, std::vector<Use>> uses = find_uses(mil.main);
  Decompressor decompressor(opset_version(mil));
  std::vector<Candidate> weights;
  for_each_operation(mil.main, [&](const Operation& op) {
    for (const Operation& result : decompressor.results_of(op)) {
      const auto& [name, type] = result.outputs[0];
      if (type.rank() > 0 && is_float(result.value.dtype()) && !uses[name].empty())
        weights.push_back({name_of(op), result.value, uses[name]});
    }
  });
  return weights;
}

}  // namespace transom::coreml
