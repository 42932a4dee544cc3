// MPI is loaded when it is first needed, so that neither a build nor a process that is alone depends on it. A plug-in
// compiled against mpi.h would fit only the one MPI that it was built with, and a wheel has to fit the user's. There
// are two binary interfaces, which differ only in their handles: Open MPI's are the addresses of globals, and MPICH's
// are integers that its interface fixes.

#include "train/mpi.h"

#include <algorithm>

#include <dlfcn.h>

#include "support/error.h"
#include "support/function_ref.h"

namespace transom::train {
namespace {

template <class Handle>
struct Handles {
  Handle world;
  Handle self;
  Handle byte;
  Handle float32;
  Handle float64;
  Handle int64;
  Handle max;
  Handle sum;
};

constexpr Handles<int> kMpichHandles{.world = 0x44000000,
                                     .self = 0x44000001,
                                     .byte = 0x4c00010d,
                                     .float32 = 0x4c00040a,
                                     .float64 = 0x4c00080b,
                                     .int64 = 0x4c00083a,
                                     .max = 0x58000001,
                                     .sum = 0x58000003};

class Library {
 public:
  /// One that the program has loaded already, as mpi4py does, comes first.
  explicit Library(const Launch& launch) {
    // Its plug-ins look its symbols up globally.
    for (const int mode : {RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD, RTLD_NOW | RTLD_GLOBAL}) {
      for (const std::string& name : launch.libraries) {
        handle_ = dlopen(name.c_str(), mode);
        if (handle_ != nullptr) return;
      }
    }
    fail("{} started this process, but none of {} can be loaded; set TRANSOM_MPI to the path of its MPI library",
         launch.launcher, join(launch.libraries));
  }

  /// A program that links MPI itself has its own copies of the globals, which are the ones in use.
  void* find(const char* name) const {
    void* address = dlsym(RTLD_DEFAULT, name);
    return address != nullptr ? address : dlsym(handle_, name);
  }

  template <class... Arguments>
  void call(const char* function, Arguments... arguments) const {
    void* address = find(function);
    check(address != nullptr, "the MPI library has no {}", function);
    const int status = reinterpret_cast<int (*)(Arguments...)>(address)(arguments...);
    check(status == 0, "{} failed with the code {}", function, status);
  }

  bool flag(const char* function) const {
    int answer = 0;
    call(function, &answer);
    return answer != 0;
  }

 private:
  void* handle_ = nullptr;
};

Handles<void*> open_mpi_handles(const Library& library) {
  return {.world = library.find("ompi_mpi_comm_world"),
          .self = library.find("ompi_mpi_comm_self"),
          .byte = library.find("ompi_mpi_byte"),
          .float32 = library.find("ompi_mpi_float"),
          .float64 = library.find("ompi_mpi_double"),
          .int64 = library.find("ompi_mpi_int64_t"),
          .max = library.find("ompi_mpi_op_max"),
          .sum = library.find("ompi_mpi_op_sum")};
}

/// MPI counts in ints.
void in_pieces(size_t count, FunctionRef<void(size_t first, int count)> send) {
  constexpr size_t kLargest = size_t{1} << 30;
  for (size_t first = 0; first < count; first += kLargest)
    send(first, static_cast<int>(std::min(count - first, kLargest)));
}

template <class Handle>
class LoadedMpi : public Mpi {
 public:
  LoadedMpi(Library library, const Handles<Handle>& handles, std::function<void()> before_end)
      : library_(library),
        handles_(handles),
        before_end_(std::move(before_end)),
        owns_mpi_(!library.flag("MPI_Initialized")) {
    constexpr int kThreadsTakeTurns = 2;
    int provided = 0;
    if (owns_mpi_) library_.call<int*, char***>("MPI_Init_thread", nullptr, nullptr, kThreadsTakeTurns, &provided);
    library_.call("MPI_Comm_dup", handles_.world, &everyone_);
    library_.call("MPI_Comm_rank", everyone_, &rank);
    library_.call("MPI_Comm_size", everyone_, &size);

    // The standard has MPI_Finalize delete the attributes of MPI_COMM_SELF before it does anything else.
    library_.call("MPI_Comm_create_keyval", copy_attribute, delete_attribute, &key_, static_cast<void*>(nullptr));
    library_.call("MPI_Comm_set_attr", handles_.self, key_, static_cast<void*>(this));
  }

  void end() override {
    if (library_.flag("MPI_Finalized")) return;
    library_.call("MPI_Comm_delete_attr", handles_.self, key_);
    if (owns_mpi_) library_.call("MPI_Finalize");
  }

  void broadcast(Tensor& tensor) override {
    in_pieces(tensor.byte_size(), [&](size_t first, int count) {
      library_.call<void*>("MPI_Bcast", tensor.mutable_data() + first, count, handles_.byte, 0, everyone_);
    });
  }

  Tensor sum(const Tensor& own) override {
    Tensor total(own.dtype(), own.shape());
    const Handle element = own.dtype() == DType::f32 ? handles_.float32 : handles_.float64;
    in_pieces(own.size(), [&](size_t first, int count) {
      const size_t offset = first * byte_width(own.dtype());
      reduce(own.data() + offset, total.mutable_data() + offset, count, element, handles_.sum);
    });
    return total;
  }

  Ints greatest(const Ints& own) override {
    Ints result(own.size());
    reduce(own.data(), result.data(), static_cast<int>(own.size()), handles_.int64, handles_.max);
    return result;
  }

 private:
  static int copy_attribute(Handle /*from*/, int /*key*/, void* /*extra*/, void* /*value*/, void* /*copy*/,
                            int* copies) {
    *copies = 0;
    return 0;
  }

  static int delete_attribute(Handle /*from*/, int /*key*/, void* self, void* /*extra*/) {
    try {
      static_cast<LoadedMpi*>(self)->before_end_();
      return 0;
    } catch (const Error&) {
      return 1;
    }
  }

  void reduce(const void* own, void* result, int count, Handle element, Handle operation) const {
    library_.call("MPI_Allreduce", own, result, count, element, operation, everyone_);
  }

  Library library_;
  Handles<Handle> handles_;
  std::function<void()> before_end_;
  bool owns_mpi_;
  Handle everyone_{};
  int key_ = 0;
};

}  // namespace

std::unique_ptr<Mpi> Mpi::start(const Launch& launch, std::function<void()> before_end) {
  const Library library(launch);
  check(!library.flag("MPI_Finalized"), "MPI has been finalized, so the ranks cannot train together");
  if (library.find("ompi_mpi_comm_world") != nullptr)
    return std::make_unique<LoadedMpi<void*>>(library, open_mpi_handles(library), std::move(before_end));
  check(library.find("MPIR_Dup_fn") != nullptr,
        "the MPI library has the binary interface of neither Open MPI nor MPICH");
  return std::make_unique<LoadedMpi<int>>(library, kMpichHandles, std::move(before_end));
}

}  // namespace transom::train
