#include "formats/coreml/program/write/function.h"

#include <algorithm>

#include "formats/coreml/program/write/emitter.h"
#include "formats/coreml/program/write/states.h"
#include "formats/coreml/traits.h"
#include "ir/builder.h"
#include "tensor/cast.h"

namespace transom::coreml {
namespace {

Operation labels_constant(const Classes& classes, std::string name) {
  Operation op{.type = "const"};
  const auto* texts = std::get_if<std::vector<std::string>>(&classes.labels);
  const Ints numbers = texts != nullptr ? axis_range(0, std::ssize(*texts)) : std::get<Ints>(classes.labels);
  if (texts != nullptr) op.texts = *texts;
  op.value = integer_tensor(DType::i64, {std::ssize(numbers)}, numbers);
  op.outputs = {{std::move(name), {texts != nullptr ? MilDType::string : MilDType::int64, {}, MilKind::list}}};
  op.outputs[0].type.length = std::ssize(numbers);
  return op;
}

}  // namespace

Block emit_function(const Program& program, int version) {
  const Signature& signature = program.signature;
  const std::optional<Classes>& classes = signature.classes;
  // The scores' name goes to the dictionary, so the array needs another.
  const std::string array = classes ? signature.outputs[*classes->scores_output] + "_array" : "";
  std::optional<Program> plain;
  std::vector<std::string_view> reserved;
  if (classes) {
    reserved = {signature.outputs[classes->label_output], signature.outputs[*classes->scores_output]};
    plain = without_label(program);
    std::ranges::replace(plain->signature.outputs, signature.outputs[*classes->scores_output], array);
  }
  Emitter emitter(plain ? *plain : program, version, reserved);
  Block main = emitter.emit_program();
  bind_states(main, signature.state_count, emitter.names());
  if (!classes) return main;

  const Variable labels =
      main.operations.emplace_back(labels_constant(*classes, emitter.names().temporary("classes"))).outputs[0];
  main.operations.push_back(
      {"classify",
       {{"probabilities", {array}}, {"classes", {labels.name}}},
       {{signature.outputs[classes->label_output], {labels.type.dtype, {}}},
        {signature.outputs[*classes->scores_output], {labels.type.dtype, {}, MilKind::dictionary}}}});
  main.outputs.assign(signature.outputs.begin(),
                      signature.outputs.end() - static_cast<ptrdiff_t>(signature.state_count));
  return main;
}

}  // namespace transom::coreml
