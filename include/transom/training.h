#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transom/error.h"
#include "transom/options.h"
#include "transom/report.h"
#include "transom/tensor.h"

namespace transom {

struct Loss {
  enum class Kind : uint8_t {
    identity,       ///< the tensor itself, which takes no target
    l1,             ///< absolute errors
    mse,            ///< squared errors
    nll,            ///< of log-probabilities, and the number of each right class
    cross_entropy,  ///< of logits, and the number of each right class or the probabilities of all
  };

  Kind kind = Kind::identity;
  /// The name of any tensor. If empty, the model's first output.
  std::string output;
  /// Whether the losses are added, and not averaged.
  bool sums = false;
  /// Where the classes are. A vector's are on its only axis.
  int64_t axis = 1;
  /// A target that does not count. If empty, -100, as in PyTorch.
  std::optional<int64_t> ignore_index;
};

/// The rules of the first three kinds are PyTorch's, and those of the others PopART's.
struct Optimizer {
  enum class Kind : uint8_t { sgd, adam, adamw, adamax, lamb, adagrad, rmsprop, centered_rmsprop, adadelta };

  Kind kind = Kind::sgd;
  double learning_rate = 1e-3;
  double weight_decay = 0;

  // For SGD.
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  /// PyTorch starts the velocity at the whole first gradient. PopART starts it at zero, which dampens that one too.
  bool dampen_first_step = false;

  // For Adam and AdamW.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  bool bias_correction = true;

  /// The pattern of the names of its weights. In all patterns, `*` stands for any text.
  std::string weights = "*";

  // For PopART's kinds. From AdaGrad on they also take `momentum` and `epsilon`, and `beta2` is their alpha.
  /// Whether the weight decay is added to the step, and not to the gradient.
  bool decouples_decay = false;
  /// Lamb counts a weight's norm only up to this.
  double most_weight_norm = 10;
  /// TensorFlow's RMSProp has epsilon under the root, squares that start at one, and the learning rate in the velocity.
  bool is_as_in_tensorflow = false;
};

struct TrainingOptions {
  /// Without one, a step only runs the model, and updates its running statistics.
  std::optional<Loss> loss;
  /// A weight takes the first whose pattern it fits. Without any, the weights stay as they are.
  std::vector<Optimizer> optimizers;
  /// As in a conversion.
  std::vector<InputSpec> inputs;
  std::vector<SizeSpec> sizes;
  /// Gives shapes to TorchScript, which is then read again for inputs of other shapes.
  NamedTensors samples;
  /// The tensors that a step returns, and those whose gradients it returns.
  std::vector<std::string> outputs;
  std::vector<std::string> gradients;
  /// Patterns for the weights to train. If absent, those that the model means to be trained.
  std::optional<std::vector<std::string>> trained;
  /// Patterns for the weights to leave out of those.
  std::vector<std::string> frozen;
  /// A limit on the norm of all gradients together, and then one on each of their elements.
  std::optional<double> clip_norm;
  std::optional<double> clip_value;
  /// The weights change once in this many steps, by the mean of their gradients.
  int64_t accumulation = 1;
  uint64_t seed = 0;
};

struct Batch {
  NamedTensors inputs;
  std::optional<Tensor> target;
};

struct StepResult {
  std::optional<double> loss;
  NamedTensors outputs;
  /// Of this batch alone, and not clipped.
  NamedTensors gradients;
};

/// Gives the batches of an epoch one after another, then nothing, and then those of the next epoch.
using BatchSource = std::function<std::optional<Batch>()>;

namespace train {
class Trainer;
}

/// Trains a model of any format that `load` reads, on the CPU. Calls from several threads take turns.
///
/// In a process that Open MPI's `mpirun` started, all ranks begin with the weights of the first, and each step averages
/// their gradients. They have to make their sessions, and take their steps, in the same order.
class TrainingSession {
 public:
  TrainingSession(const std::filesystem::path& model, const TrainingOptions& options);
  TrainingSession(TrainingSession&&) noexcept;
  TrainingSession& operator=(TrainingSession&&) noexcept;
  ~TrainingSession();

  /// After an error, nothing has changed.
  StepResult step(const Batch& batch);
  /// Takes a step for each batch, showing progress if stderr is a terminal. Returns each epoch's mean loss.
  std::vector<double> fit(const BatchSource& batches, int64_t epochs);
  /// Runs the model without dropout and with its running statistics. The outputs begin with the model's own.
  StepResult evaluate(const Batch& batch);

  /// With the running statistics.
  NamedTensors weights() const;
  void set_weights(const NamedTensors& weights);
  std::vector<Optimizer> optimizers() const;
  /// Their state carries over, unless they need other state than the old ones.
  void set_optimizers(const std::vector<Optimizer>& optimizers);
  /// The optimizers' running sums as "KIND/WEIGHT", where they have begun, and the number of "updates".
  NamedTensors optimizer_state() const;
  /// Replaces those that are named.
  void set_optimizer_state(const NamedTensors& state);
  uint64_t seed() const;
  /// Starts the random draws again.
  void set_seed(uint64_t seed);
  int64_t steps() const;
  static int rank();
  static int world_size();
  /// What the user should know about the model as it was read.
  std::vector<std::string> warnings() const;

  /// Writes an ONNX file of the model in evaluation, which also holds all that later steps depend on. An existing file
  /// is only replaced once the new one is whole. Only the first rank writes. Returns the warnings.
  std::vector<std::string> save_checkpoint(const std::filesystem::path& path) const;
  /// Takes up a checkpoint of the same model and the same kinds of optimizer, with its learning rates.
  void load_checkpoint(const std::filesystem::path& path);
  /// `convert` for the trained model in evaluation.
  Report convert(const std::filesystem::path& destination, const ConvertOptions& options = {}) const;

 private:
  friend struct TrainingAccess;
  explicit TrainingSession(std::unique_ptr<train::Trainer> trainer);

  std::unique_ptr<train::Trainer> trainer_;
};

}  // namespace transom
