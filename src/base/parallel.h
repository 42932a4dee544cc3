#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace transom {

/// `TRANSOM_THREADS` if that is set, otherwise the number of hardware threads.
int thread_count();

/// Calls `body(begin, end)` on ranges that cover [0, count). `cost` is roughly the operations per item, and keeps
/// small jobs on the calling thread. So does a busy pool, which makes nested and concurrent calls safe.
void parallel_for(int64_t count, int64_t cost, FunctionRef<void(int64_t, int64_t)> body);

}  // namespace transom
