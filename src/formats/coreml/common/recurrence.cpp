#include "formats/coreml/common/recurrence.h"

#include "compose/recurrent.h"

namespace transom::coreml {

RecurrentLayer::Function cell_function(CellFunction function, CellFunction usual) {
  if (function == usual) return {};
  return [function](Builder& b, Value x) {
    switch (function) {
      case CellFunction::sigmoid: return b.unary(UnaryFn::sigmoid, x);
      case CellFunction::tanh: return b.unary(UnaryFn::tanh, x);
      case CellFunction::relu: return b.relu(x);
      case CellFunction::hard_sigmoid: return b.build(Activation{ActivationFn::hard_sigmoid, 0.2, 0.5}, {x});
      case CellFunction::linear: break;
    }
    return x;
  };
}

Values recurred(Builder& b, const RecurrentLayer& layer, Value x, const Values& state, bool reverse, bool every_step) {
  Values results = compose::recur(b, layer, reverse ? b.flip(x, {0}) : x, state);
  if (!every_step) results[0] = b.unsqueeze(results[1], 0);
  return results;
}

Value both_directions(Builder& b, Value forward, Value backward) {
  return b.concat({forward, b.flip(backward, {0})}, 2);
}

}  // namespace transom::coreml
