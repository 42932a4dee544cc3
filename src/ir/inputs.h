#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ir/type.h"
#include "shape/bindings.h"
#include "transom/options.h"

namespace transom {

/// The inputs that a file declares. Their symbols carry the ranges that the file allows.
struct DeclaredInputs {
  std::vector<std::string> names;
  Types types;
  Bindings default_sizes;
};

/// Asks a reader to keep a model's weights as variables, and not to fold them.
struct TrainingRequest {
  /// For the model between steps: without dropout, and with running statistics.
  bool evaluates = false;
  /// Tensors to give beside the outputs. A name that the reader does not meet is left out.
  std::set<std::string> tensors;
  /// Those among them whose gradients are wanted.
  std::set<std::string> gradients;
  /// Patterns for the names of further weights, where a format does not tell weights from other constants.
  std::vector<std::string> trained;
};

/// What the user asked of the inputs.
struct InputRequests {
  std::vector<InputSpec> inputs;
  std::vector<SizeSpec> sizes;
  /// Only PyTorch models have buffers to make states of.
  std::vector<StateSpec> states;
  std::optional<TrainingRequest> training;
  /// Of a model with several. Empty for its default.
  std::string function;
  FixedInputs fixed;
};

/// The inputs that the graph is built for. Readers resolve them first, so that all they build knows the final ranges.
/// Those that are fixed have a type, and no name.
struct ResolvedInputs : DeclaredInputs {
  /// By position among the types.
  std::map<size_t, double> fixed_values;
  /// The types that the caller passes, where a request changed a dtype. The reader casts them to `types`.
  std::vector<DType> passed_dtypes;
  /// What each declared symbol became.
  std::vector<std::pair<Dim, Dim>> replacements;
  /// What must hold for the resolved sizes to be sizes that the file allows.
  std::vector<Condition> guards;

  Dim translate(const Dim& declared) const;
};

/// The axes that `spec` gives to an input of this rank. A model may take an image without its leading axes of 1.
std::span<const AxisSpec> axes_for(const InputSpec& spec, int rank);

/// One description for each of the named inputs. A description that has an input's name goes to that input, and the
/// others go to the remaining inputs in order. Any that are left over come last.
std::vector<InputSpec> in_order_of(const std::vector<std::string>& names, const std::vector<InputSpec>& described);

/// Where the function of this name is in a list that has the default first. An empty list stands for `main` alone.
size_t function_position(const std::vector<std::string>& functions, const std::string& name);

/// A request may rename, narrow or fix what the file declares. Widening it is an error.
ResolvedInputs resolve_inputs(const DeclaredInputs& declared, const InputRequests& requests);

}  // namespace transom
