#include "train/ranks.h"

#include <cstdlib>
#include <mutex>

#include <dlfcn.h>
#include <unistd.h>

#include "base/cast.h"
#include "base/hash.h"
#include "kernels/dispatch.h"

namespace transom::train::ranks {
namespace {

/// In Open MPI, a communicator, a datatype or an operation is the address of a global.
using Handle = void*;

/// Open MPI, loaded when it is first needed. So neither a build nor a process that is alone depends on it.
class World {
 public:
  /// Null in a process that `mpirun` did not start with others.
  static World* get() {
    static const std::unique_ptr<World> world = join();
    return world.get();
  }

  World() : library_(open_library()), everyone_(symbol("ompi_mpi_comm_world")) {
    constexpr int kThreadsTakeTurns = 2;
    int provided = 0;
    owns_mpi_ = !flag("MPI_Initialized");
    if (owns_mpi_) call<int*, char***>("MPI_Init_thread", nullptr, nullptr, kThreadsTakeTurns, &provided);
    call("MPI_Comm_rank", everyone_, &rank);
    call("MPI_Comm_size", everyone_, &size);
  }
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  /// Finalizing waits for all ranks, so those that are waiting for a step must first be told that none will come.
  ~World() {
    try {
      if (getpid() != process_ || flag("MPI_Finalized")) return;
      if (!has_parted_) agree_on(kLeaving);
      if (owns_mpi_) call("MPI_Finalize");
    } catch (const Error&) {
      return;  // mpirun ends a job in which a rank did not finalize.
    }
  }

  /// Waits for all ranks, and fails unless they came with slots like these.
  std::unique_lock<std::mutex> meet(const Slots& slots) {
    std::unique_lock lock(mutex_);
    size_t digest = 0;
    for (const auto& [name, tensor] : slots)
      digest = hash_combine(digest, std::hash<std::string>()(name + Type::of(tensor).str()));
    check(!has_parted_ && agree_on(static_cast<int64_t>(digest >> 2) + 1),
          "another MPI rank has ended, or is not training the same model in the same steps");
    return lock;
  }

  /// Overwrites the tensor on all ranks but the first.
  void broadcast(Tensor& tensor) {
    in_pieces(tensor.byte_size(), [&](size_t first, int count) {
      call<void*>("MPI_Bcast", tensor.mutable_data() + first, count, symbol("ompi_mpi_byte"), 0, everyone_);
    });
  }

  /// Of float32 or float64.
  Tensor sum(const Tensor& own) {
    Tensor total(own.dtype(), own.shape());
    const Handle element = symbol(own.dtype() == DType::f32 ? "ompi_mpi_float" : "ompi_mpi_double");
    in_pieces(own.size(), [&](size_t first, int count) {
      const size_t offset = first * byte_width(own.dtype());
      reduce(own.data() + offset, total.mutable_data() + offset, count, element, "ompi_mpi_op_sum");
    });
    return total;
  }

  int rank = 0;
  int size = 1;

 private:
  static constexpr int64_t kLeaving = 0;

  static int64_t number_in(const char* variable) {
    const char* text = std::getenv(variable);
    return parse_integer(text != nullptr ? text : "").value_or(0);
  }

  static std::unique_ptr<World> join() {
    if (number_in("OMPI_COMM_WORLD_SIZE") > 1) return std::make_unique<World>();
    check(number_in("MPI_LOCALNRANKS") == 0 || number_in("PMI_SIZE") <= 1,
          "training on several ranks needs Open MPI, and this is MPICH's mpirun");
    return nullptr;
  }

  static void* open_library() {
    for (const char* name : {"libmpi.so.40", "libmpi.40.dylib"}) {
      // Its plugins look its symbols up globally.
      if (void* library = dlopen(name, RTLD_NOW | RTLD_GLOBAL)) return library;
    }
    fail("mpirun started this process, but libmpi.so.40 of Open MPI 3 or newer is not on the library path");
  }

  /// MPI counts in ints.
  static void in_pieces(size_t count, FunctionRef<void(size_t first, int count)> send) {
    constexpr size_t kLargest = size_t{1} << 30;
    for (size_t first = 0; first < count; first += kLargest)
      send(first, static_cast<int>(std::min(count - first, kLargest)));
  }

  Handle symbol(const char* name) const {
    // A program that links MPI itself has its own copies of the globals, which are the ones in use.
    void* address = dlsym(RTLD_DEFAULT, name);
    if (address == nullptr) address = dlsym(library_, name);
    check(address != nullptr, "the MPI library has no {}, so it is not Open MPI", name);
    return address;
  }

  template <class... Arguments>
  void call(const char* function, Arguments... arguments) const {
    const int status = reinterpret_cast<int (*)(Arguments...)>(symbol(function))(arguments...);
    check(status == 0, "{} failed with the code {}", function, status);
  }

  bool flag(const char* function) const {
    int answer = 0;
    call(function, &answer);
    return answer != 0;
  }

  void reduce(const void* own, void* result, int count, Handle element, const char* operation) const {
    call("MPI_Allreduce", own, result, count, element, symbol(operation), everyone_);
  }

  bool agree_on(int64_t code) {
    const int64_t own[] = {code, -code};
    int64_t greatest[2] = {};
    reduce(own, greatest, 2, symbol("ompi_mpi_int64_t"), "ompi_mpi_op_max");
    has_parted_ = greatest[0] != -greatest[1];
    return !has_parted_;
  }

  void* library_;
  Handle everyone_;
  pid_t process_ = getpid();
  bool owns_mpi_ = false;
  bool has_parted_ = false;
  std::mutex mutex_;
};

Tensor mean_of(World& world, const Tensor& own) {
  if (is_complex(own.dtype())) return from_real_pairs(mean_of(world, as_real_pairs(own)));
  Tensor mean = world.sum(own);
  kernels::dispatch_float(mean.dtype(), [&]<class T>(T) {
    for (T& element : std::span(mean.mutable_data<T>(), mean.size())) element /= static_cast<T>(world.size);
  });
  return mean;
}

}  // namespace

int own() { return World::get() != nullptr ? World::get()->rank : 0; }

int count() { return World::get() != nullptr ? World::get()->size : 1; }

void share_first(Slots& slots) {
  World* world = World::get();
  if (world == nullptr) return;
  const auto meeting = world->meet(slots);
  for (auto& [name, tensor] : slots) {
    if (world->rank != 0) tensor = Tensor(tensor.dtype(), tensor.shape());
    world->broadcast(tensor);
  }
}

void average(Slots& slots) {
  World* world = World::get();
  if (world == nullptr) return;
  const auto meeting = world->meet(slots);
  for (auto& [name, tensor] : slots) {
    if (is_inexact(tensor.dtype())) tensor = mean_of(*world, tensor);
  }
}

}  // namespace transom::train::ranks
