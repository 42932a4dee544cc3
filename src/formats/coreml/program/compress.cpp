#include "formats/coreml/program/compress.h"

#include <algorithm>

#include "formats/coreml/program/encoded_weights.h"
#include "formats/coreml/program/read/reader.h"
#include "formats/coreml/schema.h"
#include "ir/builder.h"
#include "support/error.h"
#include "tensor/cast.h"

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
      Use use{op.type, name_of(op), {}, parameter == "weight" && (op.type == "conv" || op.type == "linear")};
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

/// The results of an op that decompresses, as the reader computes them.
Operations decompressed(const Operation& op, const std::map<std::string, Operation>& constants, int version) {
  MilModel alone;
  alone.version = version;
  for (const auto& entry : op.inputs) {
    for (const std::string& name : entry.second) {
      if (constants.contains(name)) alone.main.operations.push_back(constants.at(name));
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

void drop_constants(Block& block, const std::set<std::string>& names) {
  std::erase_if(block.operations, [&](const Operation& op) {
    return op.type == "const" && names.contains(op.outputs[0].name) &&
           std::ranges::count(block.outputs, op.outputs[0].name) == 0;
  });
  for (Operation& op : block.operations) {
    for (Block& inner : op.blocks) drop_constants(inner, names);
  }
}

/// Everything outside the program is copied as it is, so that nothing depends on Transom understanding it.
void rewrite(const StoredModel& from, const fs::path& to, FunctionRef<void(MilModel&)> change) {
  const Container container = open_container(from);
  MilModel mil = decode_program(container);
  check(mil.functions.size() <= 1, "the weights of a model with several functions cannot be changed");
  change(mil);
  const std::string described = container.model.without(model::kMlProgram);
  write_package({&mil, 1},
                ProtoWriter()
                    .integer(model::kSpecificationVersion, mil.version)
                    .append(ProtoReader(described).without(model::kSpecificationVersion)),
                to);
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
    check(version >= kIos18 || newer_form(*scheme).empty(),
          "{} needs iOS 18, and this model is for iOS {}; convert it with minimum_deployment_target=target.iOS18, or "
          "--target ios18",
          newer_form(*scheme), ios_of_version(version));
    const auto replace = [&]<class Form>(const Form& form) {
      if constexpr (!std::is_same_v<Form, Skipped>) {
        store_encoded(form, version, op, before);
        changed = true;
      }
    };
    std::visit(replace, compressor.compress(weight, *scheme));
  });
  return changed;
}

}  // namespace

std::vector<std::string> compress_weights(const StoredModel& from, const fs::path& to, Compressor& compressor) {
  std::vector<std::string> warnings;
  rewrite(from, to, [&](MilModel& mil) {
    const int version = opset_version(mil);
    const bool changed = compress_constants(mil.main, version, compressor);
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
    std::map<std::string, Operation> constants;
    edit_operations(mil.main, [&](Operation& op, Operations& before) {
      if (op.type == "const") constants[op.outputs[0].name] = op;
      if (!is_decompression(op)) return;
      for (const auto& entry : op.inputs) parts.insert(entry.second.begin(), entry.second.end());
      const Operations results = decompressed(op, constants, opset_version(mil));
      for (const Operation& result : results) constants[result.outputs[0].name] = result;
      before.insert(before.end(), results.begin(), results.end() - 1);
      op = results.back();
    });
    std::set<std::string> unread = parts;
    for (const auto& entry : find_uses(mil.main)) unread.erase(entry.first);
    drop_constants(mil.main, unread);
  });
  if (!parts.empty()) return {};
  return {"The model has no compressed weights."};
}

}  // namespace transom::coreml
