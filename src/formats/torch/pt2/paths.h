// The exports of a live module, one for each path through its code. Transom's Python package adds them to the archive
// of the first, with a record of the tests that choose among them:
//
//     {"version": 1, "sizes": [{"name": "T", "lowest": 1, "highest": 256, "usual": 16}], "inputs": [[1, "size_0"]],
//      "limits": ["size_0 <= 256"], "own_weights": {"1": ["lifted_tensor_0"]},
//      "tree": {"test": "size_0 <= 64", "line": "model.py:7",
//               "then": {"capture": 0, "guards": [], "decided": []},
//               "else": {"capture": 1, "guards": ["size_0 % 2 == 0"], "decided": ["decision_0"]}}}
//
// `size_0` is the first of the sizes, and `decision_0` the first condition on values that a capture marks. `limits` are
// the ends of ranges beyond which the code takes a path that was not captured. A further capture stores only its
// `own_weights`.
#pragma once

#include <map>

#include "formats/torch/pt2/file.h"
#include "formats/torch/pt2/graph.h"
#include "ir/builder.h"
#include "ir/inputs.h"
#include "ir/program.h"
#include "shape/implication.h"

namespace transom::torch {

/// The conditions under which one capture applies.
class Route {
 public:
  /// Call this before the capture's graph is built, which may rely on the guards.
  void require_guards(Builder& b) const;
  /// Call this after it. It requires the decisions that have no other side, and adds an output for each test.
  void finish(Builder& b, const Decisions& decisions, Values& outputs) const;

 private:
  friend class Paths;
  Condition read(Builder& b, std::string_view text, const Decisions& decisions) const;

  std::map<std::string, Dim, std::less<>> sizes_;
  /// The branches on the way, each with the side that is taken.
  std::vector<std::pair<Json, bool>> tests_;
  /// What the tests say of the sizes.
  Conditions facts_;
  std::vector<Json> guards_;
  std::vector<Json> decided_;
};

class Paths {
 public:
  using ReadCapture = FunctionRef<Program(Pt2File& capture, const ResolvedInputs&, const Route&)>;

  /// An archive without a record has one path, which is its program.
  Paths(Pt2File& file, const InputRequests& requests);

  /// Whether the archive has a record. Its conditions then stand in for those of the programs.
  bool is_recorded() const { return record_.has_value(); }
  /// Reads each capture that the requested sizes can reach, and joins them.
  Program read(ReadCapture read_capture);

 private:
  DeclaredInputs declare_inputs();
  Program read(const Json& tree, const Route& route, ReadCapture read_capture);
  Pt2File& capture(int64_t number);

  Pt2File& file_;
  std::optional<Json> record_;
  Route start_;
  ResolvedInputs inputs_;
  std::map<int64_t, Pt2File> further_;
  int leaves_left_ = 0;
};

}  // namespace transom::torch
