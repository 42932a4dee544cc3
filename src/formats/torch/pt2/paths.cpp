#include "formats/torch/pt2/paths.h"

#include <algorithm>

#include "formats/torch/pt2/expression.h"
#include "formats/torch/pt2/inputs.h"
#include "import/join.h"
#include "shape/condition_words.h"
#include "transforms/size_conditions.h"

namespace transom::torch {
namespace {

constexpr int64_t kVersion = 1;
constexpr int kMostLeaves = 1024;

bool tests_values(const Json& branch) { return branch["test"].string().starts_with(kDecisionPrefix); }

/// The two must agree on everything but their graphs.
void join_into(Program& first, const Program& second, size_t test_count, const Conditions& facts) {
  const auto same_weight = [](const TrainedTensor& a, const TrainedTensor& b) {
    return a.name == b.name && a.update == b.update;
  };
  check(std::ranges::equal(first.weights, second.weights, same_weight), "its two sides train different weights");
  check(first.named_tensors == second.named_tensors, "a tensor that is asked for exists on only one side of it");
  first.graph = join_paths(first.graph, second.graph, test_count, facts);
  for (const std::string& warning : second.warnings) {
    if (std::ranges::count(first.warnings, warning) == 0) first.warnings.push_back(warning);
  }
}

}  // namespace

Condition Route::read(Builder& b, std::string_view text, const Decisions& decisions) const {
  const auto read_name = [&](std::string_view name, Scanner& /*in*/) {
    if (const auto size = sizes_.find(name); size != sizes_.end()) return Argument::of(size->second);
    const auto decision = decisions.find(name);
    check(decision != decisions.end(), "{} is not known", name);
    return Argument::of(decision->second);
  };
  return with_context([&] { return fmt::format("the condition {}", text); },
                      [&] { return read_guard(b, text, read_name); });
}

void Route::require_guards(Builder& b) const {
  for (const Json& text : guards_) {
    const Condition guard = read(b, text.string(), {});
    if (!implies(facts_, guard)) b.require(guard, in_words(guard));
  }
}

void Route::finish(Builder& b, const Decisions& decisions, Values& outputs) const {
  for (const Json& guard : decided_) b.require(read(b, guard.string(), decisions), "the model takes the captured path");
  for (const auto& [branch, holds] : tests_) {
    b.set_location(
        std::make_shared<const Location>(Location{.op = "if", .line = std::string(branch["line"].string())}));
    const Condition test = read(b, branch["test"].string(), decisions);
    // A capture marks each decision as it took it.
    outputs.push_back(truth_of(b, holds || !tests_values(branch) ? test : negation(test)));
  }
}

Paths::Paths(Pt2File& file, const InputRequests& requests) : file_(file) {
  if (const std::optional<Bytes> text = file.extra("transom/paths.json")) {
    record_ = Json::parse(text->view());
    check((*record_)["version"].integer() == kVersion, "its record of paths was written by a newer Transom");
  }
  inputs_ = resolve_inputs(declare_inputs(), requests);
  for (auto& entry : start_.sizes_) entry.second = inputs_.translate(entry.second);
}

DeclaredInputs Paths::declare_inputs() {
  DeclaredInputs declared = Pt2Inputs(file_.program()).declared();
  if (!record_) return declared;
  for (const Json& size : (*record_)["sizes"].items()) {
    const std::optional<Json> highest = size.find("highest");
    const Dim symbol = Dim::symbol(std::string(size["name"].string()),
                                   {size["lowest"].integer(), highest ? highest->integer() : Range::kUnbounded});
    declared.default_sizes.match(symbol, size["usual"].integer());
    start_.sizes_.emplace(fmt::format("size_{}", start_.sizes_.size()), symbol);
  }
  const std::vector<Json> shapes = (*record_)["inputs"].items();
  check(shapes.size() == declared.types.size(), "its record of paths lists {} inputs", shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    Shape shape;
    for (const Json& size : shapes[i].items())
      shape.push_back(size.is_integer() ? size.integer() : start_.sizes_.at(std::string(size.string())));
    check(shape.rank() == declared.types[i].rank(), "its record of paths gives an input {} axes", shape.rank());
    declared.types[i].shape = shape;
  }
  return declared;
}

Program Paths::read(ReadCapture read_capture) {
  if (!record_) {
    expect_supported_ops(file_.program()["graph_module"]["graph"]);
    return read_capture(file_, inputs_, start_);
  }
  leaves_left_ = kMostLeaves;
  Program program = read((*record_)["tree"], start_, read_capture);
  Builder scratch;
  for (const Json& limit : (*record_)["limits"].items())
    program.signature.assumptions.push_back(start_.read(scratch, limit.string(), {}));
  return program;
}

Program Paths::read(const Json& tree, const Route& route, ReadCapture read_capture) {
  if (const std::optional<Json> number = tree.find("capture")) {
    check(--leaves_left_ >= 0, "its record lists more than {} paths", kMostLeaves);
    Route whole = route;
    whole.guards_ = tree["guards"].items();
    whole.decided_ = tree["decided"].items();
    Pt2File& file = capture(number->integer());
    expect_supported_ops(file.program()["graph_module"]["graph"]);
    return read_capture(file, inputs_, whole);
  }

  std::optional<Condition> test;
  if (!tests_values(tree)) {
    Builder scratch;
    test = route.read(scratch, tree["test"].string(), {});
    if (implies(route.facts_, *test)) return read(tree["then"], route, read_capture);
    if (implies(route.facts_, negation(*test))) return read(tree["else"], route, read_capture);
  }
  const auto read_side = [&](bool holds) {
    Route further = route;
    further.tests_.emplace_back(tree, holds);
    if (test) further.facts_.push_back(holds ? *test : negation(*test));
    return read(tree[holds ? "then" : "else"], further, read_capture);
  };
  const Program second = read_side(false);
  Program first = read_side(true);
  with_context([&] { return fmt::format("the branch at {}", tree["line"].string()); },
               [&] { join_into(first, second, route.tests_.size() + 1, route.facts_); });
  return first;
}

Pt2File& Paths::capture(int64_t number) {
  if (number == 0) return file_;
  if (const auto known = further_.find(number); known != further_.end()) return known->second;
  const std::optional<Bytes> bytes = file_.extra(fmt::format("transom/capture_{}.pt2", number));
  if (!bytes) fail("the capture of path {} is missing from the archive", number);
  Pt2File& added = further_.try_emplace(number, *bytes).first->second;
  std::set<std::string> own;
  for (const Json& name : (*record_)["own_weights"][std::to_string(number)].items()) own.emplace(name.string());
  added.share_weights_of(file_, own);
  return added;
}

}  // namespace transom::torch
