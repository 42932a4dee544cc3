#pragma once

#include <set>

#include "weights/methods.h"

namespace transom::compression {

/// An op that reads a weight.
struct Use {
  std::string op_type;
  std::string op_name;
  /// They may count from the end.
  ChannelAxes axes;
  /// Whether this is the weight of a convolution or a linear layer, which alone are pruned in blocks and groups.
  bool is_layer_weight = false;
  /// The op's name for the operand.
  std::string parameter;
};

struct Candidate {
  std::string name;
  Tensor value;
  std::vector<Use> uses;
  /// If it is pruned: the elements that are left.
  std::optional<Tensor> mask;
};

/// The numbers of bits that a format has. Only a NeuralNetwork has all from 1 to 8, and takes 16 for float16.
enum class Widths : uint8_t { usual, any };

/// Fails if a number is outside its range.
void validate(const Scheme& scheme, Widths widths = Widths::usual);

/// Applies a plan to the weights that a format finds, and records what it did.
class Compressor {
 public:
  explicit Compressor(Plan plan);

  /// To be called for every op and weight, so that `finish` can tell which entries of the plan fit nothing.
  void note_op(std::string_view type, std::string_view name);

  /// Null if the plan leaves this constant alone.
  const Scheme* scheme_for(const Candidate& weight) const;
  Outcome compress(const Candidate& weight, const Scheme& scheme);

  /// Records that the plan selects the weight, and that it cannot be done.
  void skip(const Candidate& weight, std::string reason);

  /// Fails if the plan names an op that the model lacks. Returns warnings.
  std::vector<std::string> finish() const;

  const Plan& plan() const { return plan_; }
  const std::vector<WeightRecord>& records() const { return records_; }

 private:
  const std::optional<Scheme>& scheme_of(const Use& use) const;
  void record(const Candidate& weight, const Outcome& outcome);
  Outcome outcome_of(const Candidate& weight, const Scheme& scheme) const;

  Plan plan_;
  std::set<std::string> types_;
  std::set<std::string> names_;
  std::vector<WeightRecord> records_;
};

}  // namespace transom::compression
