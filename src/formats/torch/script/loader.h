#pragma once

#include <set>
#include <unordered_map>

#include "formats/torch/pickle.h"
#include "formats/torch/script/interpreter.h"

namespace transom::torch::script {

/// Turns the pickles of a TorchScript archive into objects. They are data: the only code that runs is the archive's own
/// `__setstate__` methods, in the interpreter.
class Loader {
 public:
  struct Stored {
    size_t number;  ///< in the order of loading
    const std::string& path;
    const PickledTensor& pickled;
    FunctionRef<Tensor()> read;

    Type type() const { return {pickled.dtype, Shape::of(pickled.shape)}; }
  };
  /// Gives the graph's value for a tensor.
  using MakeValue = std::function<Value(const Stored&)>;

  Loader(Builder& b, const Archive& archive, Code& code, Heap& heap, Interpreter& interpreter, MakeValue make_value)
      : b_(b),
        archive_(archive),
        code_(code),
        heap_(heap),
        interpreter_(interpreter),
        make_value_(std::move(make_value)) {}

  /// `name` is without `.pkl`, and is also the folder of the storages. An unknown global is refused by name.
  Object load(const std::string& name);

  struct TrainedTensor {
    std::string path;
    TensorRef tensor;
  };
  const std::vector<TrainedTensor>& weights() const { return weights_; }

 private:
  Object convert(const Pickle::Object& object, const std::string& path, int depth);
  Object convert_call(const Pickle::Object& call, const std::string& path, int depth);
  Object convert_instance(const Pickle::Object& call, const std::string& path, int depth);
  Object convert_quantized(const Pickle::Object& arguments, const std::string& path, int depth);
  Object convert_tensor(const Pickle::Object& arguments, const std::string& path);

  Builder& b_;
  const Archive& archive_;
  Code& code_;
  Heap& heap_;
  Interpreter& interpreter_;
  MakeValue make_value_;
  std::vector<TrainedTensor> weights_;

  // Of the pickle that is being loaded.
  std::string folder_;
  std::unordered_map<const Pickle::Object*, Object> converted_;
  std::map<std::string, TensorRef> by_storage_;
};

}  // namespace transom::torch::script
