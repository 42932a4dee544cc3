#pragma once

#include <cstdint>

#include "support/function_ref.h"

namespace transom {

/// `TRANSOM_THREADS` if that is set, otherwise the number of hardware threads that the process may use.
int thread_count();

/// Calls `body(begin, end)` on ranges that cover [0, count). `cost` is roughly the operations per item, and keeps
/// small jobs on the calling thread. So does a busy pool, which makes nested and concurrent calls safe.
///
/// Each thread starts on the same share of the range every time, so data tends to stay in one core's cache.
void parallel_for(int64_t count, int64_t cost, FunctionRef<void(int64_t, int64_t)> body);

}  // namespace transom
