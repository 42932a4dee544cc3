#pragma once

#include <mutex>

namespace transom {

/// Takes the one lock that `fork` waits for, so that a child never finds it held by a thread that it does not have.
/// It guards a few instructions or system calls at a time, and is not recursive.
std::unique_lock<std::mutex> lock_process();

}  // namespace transom
