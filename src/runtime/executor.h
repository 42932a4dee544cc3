#pragma once

#include <memory>

#include "ir/program.h"
#include "runtime/cpu/plan/profile.h"
#include "support/function_ref.h"

namespace transom {

/// How often a graph will be run.
enum class Use : uint8_t {
  /// Nothing is kept between runs, a large model's weights are leased, and each op is computed as it is defined.
  /// Random numbers are the `pinned_draws`. This is how files are verified.
  once,
  /// Weights are packed and plans are kept, and kernels that round in another order are used where they are faster.
  repeatedly,
};

/// Runs a graph on the CPU. `run` may be called from several threads at once.
class Executor {
 public:
  /// Sees every value as it is computed.
  using Observer = FunctionRef<void(Value, const Tensor&)>;

  /// `input_names` are for messages.
  Executor(const Graph& graph, std::vector<std::string> input_names = {}, Use use = Use::once);
  Executor(Executor&&) noexcept;
  Executor& operator=(Executor&&) noexcept;
  ~Executor();

  /// From now on it is an error for the loops of one run to take more iterations together.
  void limit_iterations(int64_t most);

  /// Inputs have the graph's dtypes. Their sizes are checked against its ranges and guards.
  Tensors run(const Tensors& inputs) const;
  /// The inputs whose elements lie at these addresses may be changed, and become outputs. An error leaves them as they
  /// were.
  Tensors run_in_place(const Tensors& inputs, std::span<const std::byte* const> given_up) const;
  Tensors run(const Tensors& inputs, Observer observe) const;
  /// Cheaper than a run with an observer. It shows only what ops compute, or select, not what they move, and each value
  /// as a vector in any order, which is only valid during the call.
  Tensors skim(const Tensors& inputs, Observer observe) const;
  /// Runs the graph, and says where the time went.
  Profile profile(const Tensors& inputs) const;
  /// The graph that is run, whose values an observer sees.
  const Graph& graph() const { return graph_; }

 private:
  class Run;
  struct State;

  Graph graph_;
  std::vector<std::string> input_names_;
  std::unique_ptr<State> state_;
};

/// Binds the symbols of an input's type to a tensor's sizes, or checks them where they are bound.
void match_input(const std::string& name, const Type& type, const Tensor& input, Bindings& sizes);

/// Fails if a guard is broken. Those with unbound symbols are skipped.
void check_guards(const Region& region, const Bindings& sizes);

}  // namespace transom
