#pragma once

#include "formats/onnx/read/datum.h"

// ONNX's loops count their rounds and collect a value from each. The graph's `while` does neither.
namespace transom::onnx {

struct Round {
  /// What the next round is given.
  Data carried;
  /// Of one round, or for the whole loop those of all rounds along a new first axis.
  Values emitted;
  /// Whether there is a next round. Absent means yes.
  Value goes_on;
};

struct LoopStart {
  /// The most rounds, if there is a limit.
  std::optional<Dim> limit;
  Data carried;
  /// Whether there is a first round. Absent means yes.
  Value begins;
};

using RoundBody = FunctionRef<Round(const Dim& index, const Data& carried)>;

/// Builds a loop. It is written out if it is short, or if it has a fixed length and no `while` can hold it.
Round run_rounds(Builder& b, const LoopStart& start, RoundBody body);

}  // namespace transom::onnx
