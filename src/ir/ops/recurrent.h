#pragma once

#include "ir/graph.h"

namespace transom {

/// A cell's weights stack the rows of its gates.
enum class Cell : uint8_t {
  tanh,
  relu,
  gru,   ///< update, reset, candidate
  lstm,  ///< input, output, forget, candidate
};

constexpr int64_t gate_count(Cell cell) { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }

/// (x, input weight, hidden weight, input bias, hidden bias, hidden state[, cell state]): runs a cell forward over x,
/// which is [steps, batch, features]. Gives the hidden state after every step, then the last states.
/// A GRU's reset gate scales the product with the hidden weight, bias included.
struct Recurrent {
  Cell cell = Cell::tanh;
  TRANSOM_OP("recurrent_*", cell);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

template <>
std::span<const std::string_view> enum_names<Cell>();

}  // namespace transom
