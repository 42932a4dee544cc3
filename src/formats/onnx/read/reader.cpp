#include "formats/onnx/read/reader.h"

#include <algorithm>

#include "compose/training.h"
#include "formats/onnx/read/graph_reader.h"
#include "formats/onnx/read/table.h"
#include "formats/onnx/schema.h"
#include "import/size_record.h"
#include "support/text.h"

namespace transom::onnx {
namespace {

using namespace value_info;

Dim any_size(std::string_view name) { return Dim::symbol(to_identifier(name), {1, Range::kUnbounded}); }

/// Reads the types of inputs. Sizes with the same name are equal, and each unnamed one stands alone.
class InputTypes {
 public:
  /// `requested_rank` serves if the file gives no shape.
  Type read(const ProtoReader& input, std::optional<size_t> requested_rank) {
    ProtoReader holder = input.message(kType);
    if (holder.has(kOptionalType)) holder = holder.message(kOptionalType).message(kElemType);
    check(holder.has(kTensorType), "only tensors can be inputs, and no sequences or maps");
    const ProtoReader type = holder.message(kTensorType);
    check(type.has(kShape) || requested_rank, "the file gives no shape; give one with --input or inputs=");

    Shape shape;
    for (const ProtoReader& size :
         type.has(kShape) ? type.message(kShape).messages(kDim) : std::vector<ProtoReader>(*requested_rank)) {
      const std::string_view name = size.bytes(kDimParam);
      check(size.integer(kDimValue) >= -1, "it has the negative size {}; a flexible one is -1 or a name",
            size.integer(kDimValue));
      if (size.has(kDimValue) && size.integer(kDimValue) >= 0) {
        shape.push_back(size.integer(kDimValue));
      } else if (name.empty() || name == "?" || name == "None" || name == "-1") {
        shape.push_back(any_size(fmt::format("{}_dim{}", input.bytes(kName), shape.rank())));
      } else {
        shape.push_back(named_.try_emplace(name, any_size(name)).first->second);
      }
    }
    return {dtype_of(type.integer(kElemType)), shape};
  }

 private:
  std::map<std::string_view, Dim> named_;
};

DeclaredInputs declared_inputs(const ProtoReader& proto, const Body& main, const InputRequests& requests) {
  const std::set<std::string_view> fed(main.inputs.begin(), main.inputs.end());
  const std::vector<InputSpec> specs = in_order_of({main.inputs.begin(), main.inputs.end()}, requests.inputs);
  DeclaredInputs declared;
  InputTypes types;
  for (const ProtoReader& input : proto.messages(graph::kInput)) {
    if (!fed.contains(input.bytes(kName))) continue;
    std::optional<size_t> rank;
    if (const size_t index = declared.names.size(); index < specs.size() && specs[index].shape)
      rank = specs[index].shape->size();
    const std::string& name = declared.names.emplace_back(input.bytes(kName));
    declared.types.push_back(
        with_context([&] { return fmt::format("input \"{}\"", name); }, [&] { return types.read(input, rank); }));
  }
  return declared;
}

NameList wanted_tensors(const InputRequests& requests) {
  return requests.training ? NameList(requests.training->tensors.begin(), requests.training->tensors.end())
                           : NameList();
}

/// A file whose inputs are known, and whose graph is yet to be built.
class Source {
 public:
  Source(const Bytes& file, const Folder& folder, const InputRequests& requests)
      : proto_(file.view()),
        main_(Body::of_graph(proto_.message(model::kGraph), 0, wanted_tensors(requests))),
        tensors_(file, folder),
        declared_(declared_inputs(proto_.message(model::kGraph), main_, requests)) {
    check(!main_.outputs.empty(), "the model has no output");
  }

  Program read(const InputRequests& requests) {
    const auto same = [](const Dim& size, const Dim& recorded) {
      return size.is_constant() ? size == recorded : !recorded.is_constant();
    };
    const std::vector<Condition> guards = apply_size_record(proto_.map(model::kMetadataProps), declared_, same);
    return build(resolve_inputs(declared_, requests), guards, requests.training);
  }

  std::optional<Program> read_for(const std::vector<Ints>& shapes) {
    // What Transom wrote was only built for the sizes in its record.
    for (const auto& entry : proto_.map(model::kMetadataProps)) {
      if (entry.first == SizeRecord::kKey) return std::nullopt;
    }
    const auto allows = [](const Dim& size, int64_t given) { return size.constant().value_or(given) == given; };
    for (size_t i = 0; i < declared_.types.size(); ++i) {
      if (!std::ranges::equal(declared_.types[i].shape, shapes.at(i), allows)) return std::nullopt;
      declared_.types[i].shape = Shape::of(shapes[i]);
    }
    return build(resolve_inputs(declared_, {}), {}, std::nullopt);
  }

 private:
  Program build(const ResolvedInputs& resolved, const std::vector<Condition>& guards,
                const std::optional<TrainingRequest>& request) {
    constexpr size_t kMostReversed = 8;
    std::exception_ptr first_error;
    for (RankGuesses guesses;; guesses.open.clear()) {
      try {
        return build(resolved, guards, request, guesses);
      } catch (const Error&) {
        if (!first_error) first_error = std::current_exception();
        if (guesses.open.empty() || guesses.reversed.size() == kMostReversed) std::rethrow_exception(first_error);
        guesses.reversed.insert(guesses.open.back());
      }
    }
  }

  Program build(const ResolvedInputs& resolved, const std::vector<Condition>& guards,
                const std::optional<TrainingRequest>& request, RankGuesses& guesses) {
    SizeTracker tracker;
    Builder b;
    compose::Training training(b, request);
    b.intercept([&](Builder& builder, const Node& node) { return tracker.intercept(builder, node); });
    const Values inputs = build_inputs(b, resolved, guards);
    Program program{.signature = {resolved.names, {}, resolved.default_sizes}};
    GraphReader reader({b, tensors_, tracker, guesses, program.warnings}, proto_, main_);
    if (reader.opset() > kNewestKnownOpset) {
      program.warnings.push_back(
          fmt::format("The model has opset {}, and its ops are read as opset {} defines them. None of them has an "
                      "attribute, an input or an output that is new.",
                      reader.opset(), kNewestKnownOpset));
    }
    Values outputs;
    for (const Datum& output : reader.read({inputs.begin(), inputs.end()})) {
      const std::string& name = program.signature.outputs.emplace_back(main_.outputs[outputs.size()]);
      outputs.push_back(
          with_context([&] { return fmt::format("output \"{}\"", name); }, [&] { return tensor_in(output); }));
    }
    training.finish(outputs, program);
    program.graph = std::move(b).finish(outputs);
    return program;
  }

  ProtoReader proto_;
  Body main_;
  TensorSource tensors_;
  DeclaredInputs declared_;
};

}  // namespace

std::map<std::string, std::string> metadata_of(const Bytes& file) {
  std::map<std::string, std::string> metadata;
  for (const auto& [key, text] : ProtoReader(file.view()).map(model::kMetadataProps)) metadata.emplace(key, text);
  return metadata;
}

bool looks_like_onnx(const Bytes& file) {
  const ProtoReader proto(file.view());
  // The order of fields is free, but writers put the IR version, field 1, first.
  return proto.has(model::kGraph) && (file.view().starts_with('\x08') || proto.has(model::kOpsetImport));
}

Program read(const Bytes& file, const Folder& folder, const InputRequests& requests) {
  return Source(file, folder, requests).read(requests);
}

std::optional<Program> read_for_shapes(const Bytes& file, const Folder& folder, const std::vector<Ints>& shapes) {
  return Source(file, folder, {}).read_for(shapes);
}

NamedTensors read_training_state(const Bytes& file, const Folder& folder) {
  const ProtoReader state = ProtoReader(file.view()).message(model::kTrainingInfo).message(training_info::kAlgorithm);
  TensorSource source(file, folder);
  NamedTensors tensors;
  for (const ProtoReader& entry : state.messages(graph::kInitializer))
    tensors.emplace_back(initializer_name(entry), source.read(entry));
  return tensors;
}

std::vector<std::string> supported_ops() { return reader_names(); }

}  // namespace transom::onnx
