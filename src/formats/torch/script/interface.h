// How the nested arguments and results of `forward` become a flat list of named tensors.
#pragma once

#include "formats/torch/script/interpreter.h"
#include "ir/inputs.h"

namespace transom::torch::script {

/// The inputs of a `forward` method. The code gives no shapes, so they come from the requests or from an example.
class ScriptInputs {
 public:
  /// `example` is the arguments that a trace recorded, if any.
  ScriptInputs(Heap& heap, const Function& forward, const Objects* example, const InputRequests& requests,
               const NamedTensors& samples);

  const std::vector<std::string>& names() const { return names_; }
  /// Whether the shape of every input is known.
  bool has_shapes() const;
  /// Gives `frozen` the traced value of each of these inputs' flexible sizes. False if there is none.
  bool list_traced_sizes(const Types& types, FrozenSizes& frozen) const;
  /// `usual_float` is what float inputs are cast to, if no example says what the model takes. With `keeps_floats`, one
  /// that was traced as integers is not cast to those.
  DeclaredInputs declare(std::optional<DType> usual_float, bool keeps_floats) const;
  /// Whether a request makes floats of an input that was traced as integers.
  bool has_floats_for_integers() const;
  /// Without the fixed arguments that are no tensors, which are not among the inputs.
  const InputRequests& requests() const { return requests_; }
  /// The method's arguments, as far as there are inputs for them.
  Objects nest(Builder& b, const Values& inputs) const;

 private:
  struct Leaf {
    std::optional<Type> example;
    /// Set for a Python number, which is passed as a scalar.
    std::optional<DType> number;
  };

  Object add_leaf(std::string name, Leaf leaf);
  Object from_example(const std::string& name, const Object& example, int depth);
  Object from_type(const std::string& name, const Expression& type);
  bool take_fixed(const Function::Parameter& parameter);
  bool is_float_for_integers(size_t position) const;
  size_t requested_count() const;
  const Tensor* sample_for(size_t position) const;
  std::optional<Type> model_for(size_t position) const;
  Object fill(Builder& b, const Object& pattern, const Values& inputs) const;

  Heap& heap_;
  /// Its inputs are in the order of the names, once those are known.
  InputRequests requests_;
  const NamedTensors& samples_;
  /// The arguments, with the position of an input in place of each tensor or number.
  Objects patterns_;
  /// By position, the arguments that are no inputs.
  std::map<size_t, Object> fixed_;
  std::vector<std::string> names_;
  std::vector<Leaf> leaves_;
};

struct NamedOutputs {
  std::vector<std::string> names;
  Values values;
};
NamedOutputs flatten_result(Builder& b, const Object& result, const std::vector<std::string>& input_names);

}  // namespace transom::torch::script
