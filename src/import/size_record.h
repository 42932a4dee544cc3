#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/builder.h"
#include "ir/inputs.h"
#include "ir/program.h"

namespace transom {

/// The guards that concern only the sizes of inputs, and none that depend on data.
std::vector<Condition> input_guards(const Graph& graph);

/// What Core ML and ONNX cannot say about a model's inputs: which sizes are equal, their ranges and defaults, and
/// the guards. Writers keep it as text in the file's metadata, so that Transom can check inputs against it.
///
///     version 1; size H: 32..1024 = 256; input [1, 3, H, H]; require H % 8 == 0;
struct SizeRecord {
  static constexpr std::string_view kKey = "transom.sizes";
  /// Each function but `main` has its name added.
  static std::string key_of(std::string_view function);

  /// The inputs are those of the program as written. The guards are the source's, since lowering only adds ones
  /// that follow from them.
  static SizeRecord of(const Program& program, const Graph& source);
  static SizeRecord parse(std::string_view text);
  std::string str() const;

  std::vector<Shape> inputs;
  Bindings default_sizes;
  std::vector<Condition> guards;
};

/// Gives `declared` the shapes of the record in a file's metadata, and returns its guards. Another tool may have
/// edited the file, so this only happens if `same` holds for each declared size and the recorded one.
std::vector<Condition> apply_size_record(const std::vector<std::pair<std::string_view, std::string_view>>& metadata,
                                         DeclaredInputs& declared,
                                         FunctionRef<bool(const Dim& declared, const Dim& recorded)> same);

/// Adds the resolved inputs and their guards to a new graph, and returns them in the types that the file declares.
Values build_inputs(Builder& b, const ResolvedInputs& inputs, const std::vector<Condition>& declared_guards);

}  // namespace transom
