#include "support/process_lock.h"

#include <pthread.h>

namespace transom {
namespace {

constinit std::mutex mutex;

[[maybe_unused]] const int kForkWaits =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

}  // namespace

std::unique_lock<std::mutex> lock_process() { return std::unique_lock(mutex); }

}  // namespace transom
