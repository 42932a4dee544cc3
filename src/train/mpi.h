#pragma once

#include <functional>
#include <memory>
#include <span>

#include "tensor/tensor.h"
#include "train/launch.h"

namespace transom::train {

/// The few collective calls that training needs, on a communicator of their own.
class Mpi {
 public:
  /// Loads and starts MPI, or joins the one that the program has started. `before_end` is called when MPI is about to
  /// be finalized, by whoever does that.
  static std::unique_ptr<Mpi> start(const Launch& launch, std::function<void()> before_end);
  virtual ~Mpi() = default;

  /// Calls `before_end` unless that has happened, and finalizes MPI if it was started here.
  virtual void end() = 0;

  /// Overwrites the tensor on all ranks but the first.
  virtual void broadcast(Tensor& tensor) = 0;
  /// Of float32 or float64.
  virtual Tensor sum(const Tensor& own) = 0;
  virtual Ints greatest(const Ints& own) = 0;

  int rank = 0;
  int size = 1;
};

}  // namespace transom::train
