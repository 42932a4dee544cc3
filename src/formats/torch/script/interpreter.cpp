#include "formats/torch/script/interpreter.h"

#include <algorithm>

#include "formats/torch/script/builtins.h"
#include "support/error.h"

namespace transom::torch::script {
namespace {

constexpr int kDeepest = 400;

bool raises_directly(const Block& block) {
  return std::ranges::any_of(block, [](const Statement& statement) {
    return statement.value.kind == Expression::Kind::call && statement.value.parts[0].text == "RaiseException";
  });
}

/// How many values the result of a statement is unpacked into, there or in one of the next few. 0 if that is unknown.
int64_t unpacked_count(const Block& block, size_t position) {
  constexpr size_t kLookahead = 4;
  const Expression& target = block[position].target;
  if (target.kind == Expression::Kind::tuple) return std::ssize(target.parts);
  for (size_t next = position + 1; next < std::min(position + kLookahead, block.size()); ++next) {
    const Statement& later = block[next];
    if (later.target.kind == Expression::Kind::tuple && later.value.kind == Expression::Kind::name &&
        later.value.text == target.text)
      return std::ssize(later.target.parts);
  }
  return 0;
}

}  // namespace

Interpreter::Nesting::Nesting(Interpreter& interpreter) : depth_(interpreter.depth_) {
  check(depth_ < kDeepest, "the model's code is nested more than {} deep", kDeepest);
  interpreter.world_.heap.spend(1);
  ++depth_;
}

void Interpreter::set_constants(Container& constants) {
  constants_ = &constants;
  world_.roots.push_back(&constants);
}

Object Interpreter::call_entry(Container& self, std::string_view method, Objects arguments) {
  const Function outside;
  const Frame frame{outside, self};
  // There is none before the first op.
  const auto place = [&] { return world_.b.location() ? fmt::format("{}: ", *world_.b.location()) : ""; };
  Object result;
  try {
    result = call_method(frame, self, method, {std::move(arguments)});
  } catch (const Raised& raised) {
    operations_.expect_supported();
    fail("{}the model raises an exception on these inputs: {}", place(), raised.message);
  } catch (const Error& error) {
    operations_.expect_supported();
    if (world_.b.location() == nullptr) throw;
    fail("{}{}", place(), error.what());
  }
  operations_.expect_supported();
  return result;
}

Object Interpreter::evaluate_alone(const Function& function, const Expression& expression) {
  Frame frame{function, world_.heap.add({Container::Kind::instance})};
  try {
    return evaluate(frame, expression);
  } catch (const Raised& raised) {
    fail("a default value raises an exception: {}", raised.message);
  }
}

void Interpreter::locate(const Frame& frame, size_t offset, std::string op) {
  world_.b.set_location(std::make_shared<const Location>(
      Location{.op = std::move(op), .module = frame.module, .line = code_.origin(frame.function.file, offset)}));
}

void Interpreter::run(Frame& frame, const Block& block) {
  const Nesting nesting(*this);
  for (size_t i = 0; i < block.size(); ++i) run(frame, block[i], unpacked_count(block, i));
}

void Interpreter::run(Frame& frame, const Statement& statement, int64_t count) {
  switch (statement.kind) {
    case Statement::Kind::evaluate: evaluate(frame, statement.value); return;
    case Statement::Kind::assign: return assign(frame, statement.target, evaluate(frame, statement.value, count));
    case Statement::Kind::branch: return run_branch(frame, statement);
    case Statement::Kind::for_range:
    case Statement::Kind::while_loop: return run_loop(frame, statement);
    case Statement::Kind::with: break;
  }
  const Object manager = evaluate(frame, statement.value);
  Object entered = call_method(frame, manager, "__enter__", {});
  if (statement.target.kind == Expression::Kind::name) assign(frame, statement.target, std::move(entered));
  run(frame, statement.body);
  call_method(frame, manager, "__exit__", {Objects(3)});
}

void Interpreter::run_branch(Frame& frame, const Statement& statement) {
  const Object test = evaluate(frame, statement.value);
  if (test.as_unknown() != nullptr && operations_.has_met_unsupported()) return skim(frame, statement, test);
  const Condition condition = truth_of(world_.b, test);
  const Truth truth = decide(world_.b, condition);
  if (truth != Truth::unknown) return run(frame, truth == Truth::yes ? statement.body : statement.otherwise);

  locate(frame, statement.value.offset, "if");
  const auto body = [&] { run(frame, statement.body); };
  const auto otherwise = [&] { run(frame, statement.otherwise); };
  if (raises_directly(statement.otherwise)) return run_either(world_, negation(condition), otherwise, body);
  run_either(world_, condition, body, otherwise);
}

void Interpreter::run_loop(Frame& frame, const Statement& statement) {
  const Object limit = evaluate(frame, statement.value);
  if (limit.as_unknown() != nullptr && operations_.has_met_unsupported()) return skim(frame, statement, limit);
  locate(frame, statement.value.offset, "loop");
  if (statement.kind == Statement::Kind::for_range)
    return run_counted_loop(world_, limit.plain().size(),
                            [&](const Dim& index) { run_round(frame, statement, Object::of(index)); });
  run_while_loop(
      world_, [&] { return truth_of(world_.b, evaluate(frame, statement.value)); },
      [&] { run_round(frame, statement, {}); });
}

/// Variables that a round brings in end with it, so that they are never taken for ones that the loop carries.
void Interpreter::run_round(Frame& frame, const Statement& loop, const Object& index) {
  const size_t outer_count = frame.names.size();
  if (loop.kind == Statement::Kind::for_range) assign(frame, loop.target, index);
  run(frame, loop.body);
  for (; frame.names.size() > outer_count; frame.names.pop_back()) frame.variables.fields.erase(frame.names.back());
}

/// Runs all the code of a statement whose course depends on an unsupported op, only to find more such ops.
void Interpreter::skim(Frame& frame, const Statement& statement, const Object& unknown) {
  if (statement.kind == Statement::Kind::for_range) assign(frame, statement.target, unknown);
  for (const Block* block : {&statement.body, &statement.otherwise}) {
    if (!raises_directly(*block)) run(frame, *block);
  }
}

void Interpreter::assign(Frame& frame, const Expression& target, Object value) {
  using Kind = Expression::Kind;
  if (target.kind == Kind::name) {
    if (frame.variables.fields.insert_or_assign(target.text, std::move(value)).second)
      frame.names.push_back(target.text);
  } else if (target.kind == Kind::attribute) {
    Container& owner = evaluate(frame, target.parts[0]).container();
    check(owner.kind == Container::Kind::instance, "cannot set the attribute {} of a collection", target.text);
    owner.fields[target.text] = std::move(value);
  } else if (target.kind == Kind::subscript) {
    operations_.call("_set_item", {{evaluate(frame, target.parts[0]), evaluate(frame, target.parts[1]), value}}, 0);
  } else {
    check(target.kind == Kind::tuple, "cannot assign to this kind of expression");
    const Objects items =
        value.as_unknown() != nullptr ? Objects(target.parts.size(), value) : value.container().sequence();
    if (items.size() != target.parts.size())
      throw Raised{fmt::format("cannot unpack {} values into {}", items.size(), target.parts.size())};
    for (size_t i = 0; i < items.size(); ++i) assign(frame, target.parts[i], items[i]);
  }
}

Object Interpreter::call_function(const Function& function, Arguments arguments, const std::string& module) {
  const Nesting nesting(*this);
  Frame frame{function, world_.heap.add({Container::Kind::instance}), module};
  size_t used = 0;
  for (size_t i = 0; i < function.parameters.size(); ++i) {
    const auto& [name, type, fallback] = function.parameters[i];
    const auto keyword = std::ranges::find(arguments.keywords, name, &std::pair<std::string_view, Object>::first);
    const bool is_given = i < arguments.positional.size() || keyword != arguments.keywords.end();
    check(is_given || fallback, "{} is called without its argument {}", function.name, name);
    frame.variables.fields[name] = !is_given                         ? evaluate(frame, *fallback)
                                   : i < arguments.positional.size() ? arguments.positional[i]
                                                                     : keyword->second;
    used += is_given ? 1 : 0;
  }
  check(used == arguments.positional.size() + arguments.keywords.size(), "{} is called with too many arguments",
        function.name);

  // A branch that raises leaves its calls behind, which the next return from an outer call clears.
  const size_t outer_count = world_.roots.size();
  world_.roots.push_back(&frame.variables);
  run(frame, function.body);
  Object result = evaluate(frame, function.result);
  world_.roots.resize(outer_count);
  return result;
}

Object Interpreter::call_method(const Frame& frame, const Object& self, std::string_view name, Arguments arguments) {
  if (self.as_unknown() != nullptr && operations_.has_met_unsupported()) return self;
  const Container& instance = self.container();
  check(instance.type != nullptr && instance.type->methods.contains(name), "{} has no method {}",
        instance.type != nullptr ? instance.type->name : "a collection", name);
  arguments.positional.insert(arguments.positional.begin(), self);
  return call_function(instance.type->methods.find(name)->second, std::move(arguments),
                       instance.type->base == "Module" ? instance.path : frame.module);
}

}  // namespace transom::torch::script
