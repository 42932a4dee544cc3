#include "tensor/memory.h"

#include <new>

#include <sys/mman.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "support/checked.h"
#include "tensor/deferred.h"

namespace transom {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kLargePage = size_t{2} << 20;

struct Writable {
  std::shared_ptr<std::byte> memory;
  void operator()(std::byte* /*address*/) { memory.reset(); }
};

int64_t physical_memory() {
  static const int64_t bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return bytes;
}

}  // namespace

int64_t allocatable_bytes(DType dtype, const Ints& shape) {
  const int64_t bytes = checked_mul(element_count(shape), static_cast<int64_t>(byte_width(dtype)));
  if (bytes > physical_memory()) fail("a {} tensor of [{}] is larger than this machine's memory", dtype, join(shape));
  return bytes;
}

std::shared_ptr<std::byte> allocate_working_memory(size_t bytes) {
  check(bytes <= static_cast<size_t>(physical_memory()),
        "the model needs {} MB, which is more than this machine's memory", bytes >> 20);
  const std::align_val_t alignment{bytes >= kLargePage ? kLargePage : kCacheLine};
  auto* memory = static_cast<std::byte*>(::operator new(bytes, alignment));
#ifdef MADV_HUGEPAGE
  if (bytes >= kLargePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return {memory, [alignment](std::byte* allocated) { ::operator delete(allocated, alignment); }};
}

void release_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

std::shared_ptr<std::byte> as_writable(std::shared_ptr<std::byte> memory) {
  std::byte* const address = memory.get();
  return {address, Writable{std::move(memory)}};
}

bool is_exclusive(const Tensor& x) {
  return std::get_deleter<Writable>(owner_of(x)) != nullptr && owner_of(x).use_count() == 1;
}

}  // namespace transom
