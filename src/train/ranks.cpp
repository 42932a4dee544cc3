#include "train/ranks.h"

#include <mutex>

#include <unistd.h>

#include "reference/kernels/dispatch.h"
#include "support/hash.h"
#include "tensor/cast.h"
#include "train/mpi.h"

namespace transom::train::ranks {
namespace {

/// Before each exchange the ranks compare a code for it, so that one that has gone another way is an error and no hang.
class World {
 public:
  /// Null in a process that is alone.
  static World* get() {
    static const std::unique_ptr<World> world = join();
    // A library that does not fit the launcher makes each process a world of its own.
    check(world == nullptr || world->launch_.count == 0 || world->mpi->size == world->launch_.count,
          "{} started {} processes, but its MPI library sees {}; set TRANSOM_MPI to the library that belongs to it",
          world ? world->launch_.launcher : "", world ? world->launch_.count : 0, world ? world->mpi->size : 0);
    return world.get();
  }

  /// Finalizing waits for all ranks, so those that are waiting for a step must first be told that none will come.
  explicit World(const Launch& launch) : mpi(Mpi::start(launch, [this] { agree_on(kLeaving); })), launch_(launch) {}
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  ~World() {
    try {
      if (getpid() == process_) mpi->end();
    } catch (const Error&) {
      return;  // The launcher ends a job in which a rank did not finalize.
    }
  }

  /// Waits for all ranks, and fails unless they came with slots like these.
  std::unique_lock<std::mutex> meet(const Slots& slots) {
    std::unique_lock lock(mutex_);
    size_t digest = 0;
    for (const auto& [name, tensor] : slots)
      digest = hash_combine(digest, std::hash<std::string>()(name + Type::of(tensor).str()));
    check(agree_on(static_cast<int64_t>(digest >> 2) + 1),
          "another MPI rank has ended, or is not training the same model in the same steps");
    return lock;
  }

  const std::unique_ptr<Mpi> mpi;

 private:
  static constexpr int64_t kLeaving = 0;

  static std::unique_ptr<World> join() {
    const std::optional<Launch> launch = Launch::of_this_process();
    return launch ? std::make_unique<World>(*launch) : nullptr;
  }

  bool agree_on(int64_t code) {
    if (has_parted_) return false;
    const Ints greatest = mpi->greatest({code, -code});
    const bool agree = greatest[0] == -greatest[1];
    has_parted_ = !agree || code == kLeaving;
    return agree;
  }

  Launch launch_;
  pid_t process_ = getpid();
  bool has_parted_ = false;
  std::mutex mutex_;
};

/// The sum over the ranks of each one's tensor times its share. One without a share may hold NaN.
Tensor weighted_sum(Mpi& mpi, const Tensor& own, double share) {
  if (is_complex(own.dtype())) return from_real_pairs(weighted_sum(mpi, as_real_pairs(own), share));
  Tensor part(own.dtype(), own.shape());
  kernels::dispatch_float(own.dtype(), [&]<class T>(T) {
    std::transform(own.data<T>(), own.data<T>() + own.size(), part.mutable_data<T>(),
                   [&](T element) { return share > 0 ? element * static_cast<T>(share) : T{0}; });
  });
  return mpi.sum(part);
}

}  // namespace

int own() { return World::get() != nullptr ? World::get()->mpi->rank : 0; }

int count() { return World::get() != nullptr ? World::get()->mpi->size : 1; }

void share_first(Slots& slots) {
  World* world = World::get();
  if (world == nullptr) return;
  const auto meeting = world->meet(slots);
  for (auto& [name, tensor] : slots) {
    if (world->mpi->rank != 0) tensor = Tensor(tensor.dtype(), tensor.shape());
    world->mpi->broadcast(tensor);
  }
}

void average(Slots& slots, double weight) {
  World* world = World::get();
  if (world == nullptr) return;
  const auto meeting = world->meet(slots);
  const double total = to_double(world->mpi->sum(tensor_of(DType::f64, {}, {weight})));
  const double share = total > 0 ? weight / total : 1.0 / world->mpi->size;
  for (auto& [name, tensor] : slots) {
    if (is_inexact(tensor.dtype())) tensor = weighted_sum(*world->mpi, tensor, share);
  }
}

}  // namespace transom::train::ranks
