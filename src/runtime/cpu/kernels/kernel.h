#pragma once

#include <memory>

#include "runtime/cpu/kernels/fusion.h"
#include "simd/integer_tiles.h"
#include "simd/scratch.h"
#include "simd/tiles.h"

namespace transom::kernels::fast {

class Kernel {
 public:
  virtual ~Kernel() = default;
  /// May be called from several threads at once, each with its own memory.
  virtual void run(const Memory& memory) const = 0;
};

/// A `simd::Requantization`, with places for its pointers.
struct ByteResult {
  simd::Requantization how;
  Place bytes;
  std::optional<Place> residual;

  simd::Requantization in(const Memory& memory) const;
};

/// What follows a layer, done to each part of its result while that is in registers or in cache.
struct Epilogue {
  /// The parts of a `simd::Finish`.
  std::optional<Place> scale;
  std::optional<Place> shift;
  std::optional<Place> residual;
  float low = simd::Finish().low;
  float high = simd::Finish().high;
  std::optional<simd::Line> gate;
  /// Only for a layer that `requantizes`, in place of a `rest`.
  std::optional<ByteResult> bytes;

  Evaluator rest;
  /// Whether only `rest` reads the layer's floats, so that they need no place in memory.
  bool is_transient = false;

  simd::Finish finish(const Memory& memory) const;
};

/// Puts a part of a buffer on a thread's scratch memory, where it stays in cache.
class TransientResult {
 public:
  /// With no `floats`, the buffer stays where it is.
  TransientResult(const Memory& memory, const Place& buffer, int64_t floats);

  /// The memory in which the part from this element on is the scratch memory.
  Memory starting_at(int64_t element) const;

 private:
  Memory memory_;
  int buffer_;
  bool moves_;
  Scratch<float> floats_;
};

/// A kernel that reads its weights in an order of its own.
class Weighted : public Kernel {
 public:
  /// In floats.
  virtual int64_t packed_size() const = 0;
  virtual void pack(const Memory& memory, float* packed) const = 0;
  /// From then on the kernel neither reads nor packs its weights.
  void use_packed(std::shared_ptr<const float> packed) { packed_ = std::move(packed); }

 protected:
  /// Calls `work` with the packed weights, which are made for this run unless they were given.
  template <class Work>
  void with_packed(const Memory& memory, const Work& work) const {
    if (packed_) return work(packed_.get());
    const Scratch<float> packed(packed_size());
    pack(memory, packed.data());
    work(packed.data());
  }

  std::shared_ptr<const float> packed_;
};

/// A kernel with an epilogue. Its result is a whole buffer of float32, in rows of one length.
class Layer : public Weighted {
 public:
  Layer(int result, int64_t row_length) : result_{result}, row_length_(row_length) {}

  int result() const { return result_.buffer; }
  int64_t row_length() const { return row_length_; }
  virtual bool requantizes() const { return false; }
  void set_epilogue(Epilogue epilogue) { epilogue_ = std::move(epilogue); }

 protected:
  Place result_;
  int64_t row_length_;
  Epilogue epilogue_;
};

/// Runs a fusion that follows no layer.
std::unique_ptr<Kernel> elementwise(Fusion fusion);

}  // namespace transom::kernels::fast
