#pragma once

#include "formats/torch/script/code.h"
#include "formats/torch/script/frozen_sizes.h"
#include "formats/torch/script/operations.h"

namespace transom::torch::script {

/// Runs TorchScript code on symbolic tensors. What is known is worked out, and only the rest goes into the graph.
class Interpreter {
 public:
  Interpreter(Builder& b, Heap& heap, Code& code) : world_{b, heap}, code_(code), operations_(world_, code.version()) {}

  /// The tuple that the code calls `CONSTANTS`.
  void set_constants(Container& constants);
  /// Shows the lists and the calls of ops from now on to `watcher`.
  void watch(FrozenSizes& watcher) { watcher_ = &watcher; }
  /// Calls a method as the user of the model would. All unsupported ops on the way end in one error.
  Object call_entry(Container& self, std::string_view method, Objects arguments);
  /// A parameter's default.
  Object evaluate_alone(const Function& function, const Expression& expression);

 private:
  struct Frame {
    const Function& function;
    Container& variables;
    std::string module;
    /// In the order in which they were first assigned.
    std::vector<std::string> names;
  };
  class Nesting;

  // Statements and calls, in interpreter.cpp.
  void run(Frame& frame, const Block& block);
  void run(Frame& frame, const Statement& statement, int64_t count);
  void run_branch(Frame& frame, const Statement& statement);
  void run_loop(Frame& frame, const Statement& statement);
  void run_round(Frame& frame, const Statement& loop, const Object& index);
  void skim(Frame& frame, const Statement& statement, const Object& unknown);
  void assign(Frame& frame, const Expression& target, Object value);
  Object call_function(const Function& function, Arguments arguments, const std::string& module);
  Object call_method(const Frame& frame, const Object& self, std::string_view name, Arguments arguments);

  // Expressions, in expressions.cpp. `count` is how many results the code goes on to unpack, or 0.
  Object evaluate(Frame& frame, const Expression& expression, int64_t count = 0);
  Objects evaluate_parts(Frame& frame, const Expression& expression);
  Object evaluate_call(Frame& frame, const Expression& call, int64_t count);
  std::optional<Object> evaluate_special_form(Frame& frame, const Expression& call);
  Object call_global(Frame& frame, const std::string& name, Arguments arguments, size_t offset, int64_t count);
  Object attribute_of(Frame& frame, const Object& owner, const std::string& name);
  Object attribute_of_global(Frame& frame, const std::string& owner, const std::string& name);

  /// Makes a place in the code the location of new nodes and of errors.
  void locate(const Frame& frame, size_t offset, std::string op);

  World world_;
  Code& code_;
  Operations operations_;
  Container* constants_ = nullptr;
  FrozenSizes* watcher_ = nullptr;
  int depth_ = 0;
};

/// Holds one level of recursion, and counts one step.
class Interpreter::Nesting {
 public:
  explicit Nesting(Interpreter& interpreter);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace transom::torch::script
