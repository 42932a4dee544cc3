// A function as a device sees it: the file's own ops, in one vocabulary for all of Apple's formats.
#pragma once

#include <map>

#include "ir/location.h"
#include "tensor/tensor.h"

namespace transom {

struct DeviceValue {
  /// Negative where a size varies.
  Ints shape;
  DType dtype = DType::f16;
  /// The op that gives it, among the program's. Negative for an input or a constant.
  int64_t producer = -1;
  bool is_constant = false;
  /// Of a constant: whether it is stored as integers with a scale for each block of a channel.
  bool has_blocks = false;
};

/// A size that varies counts as 1.
inline double known_elements(const DeviceValue& value) {
  double count = 1;
  for (const int64_t size : value.shape) count *= size < 0 ? 1 : static_cast<double>(size);
  return count;
}

struct DeviceOp {
  /// As ML Program calls it.
  std::string type;
  /// Of the source op that it was written for, or else its own spelling and the name of its first result.
  Location place;
  /// For a product, the data and then the weight. Settings such as axes are left out.
  std::vector<DeviceValue> operands;
  std::vector<DeviceValue> results;
  /// Of a product: how many multiply-adds go into each element of the result.
  int64_t terms = 0;
  /// Of a reshape: whether the new shape is only known at run time.
  bool has_computed_shape = false;
  /// Of a padding: whether it mirrors, and whether it widens an axis other than the last two.
  bool reflects = false;
  bool pads_leading_axis = false;
};

struct DeviceProgram {
  /// In dependency order, with those of branches and loops, and without constants.
  std::vector<DeviceOp> ops;
  std::map<std::string, Ints> state_shapes;
  uint64_t weight_bytes = 0;
  /// Whether its sizes only take listed values, for each of which the device compiles it.
  bool has_enumerated_shapes = false;
  bool is_core_ai = false;
};

}  // namespace transom
