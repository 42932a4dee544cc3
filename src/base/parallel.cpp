#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <thread>

#include <pthread.h>

#include "base/text.h"

namespace transom {
namespace {

constexpr int64_t kSmallestChunkCost = 1 << 15;
constexpr int64_t kChunksPerThread = 8;

class Job {
 public:
  Job(int64_t count, int64_t chunk, FunctionRef<void(int64_t, int64_t)> body)
      : count_(count), chunk_(chunk), body_(body) {}

  void work() noexcept {
    try {
      for (int64_t begin = next_.fetch_add(chunk_); begin < count_; begin = next_.fetch_add(chunk_)) {
        body_(begin, std::min(begin + chunk_, count_));
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
      next_ = count_;
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  int64_t count_;
  int64_t chunk_;
  FunctionRef<void(int64_t, int64_t)> body_;
  std::atomic<int64_t> next_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

class Pool {
 public:
  /// Returns false, without running the job, if another one holds the pool.
  bool try_run(Job& job) {
    std::unique_lock lock(mutex_);
    if (busy_) return false;
    busy_ = true;
    for (; threads_ < thread_count(); ++threads_) std::thread([this] { serve(); }).detach();
    job_ = &job;
    ++generation_;
    lock.unlock();
    posted_.notify_all();

    job.work();

    lock.lock();
    job_ = nullptr;
    finished_.wait(lock, [this] { return working_ == 0; });
    busy_ = false;
    return true;
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    for (uint64_t served = 0;;) {
      posted_.wait(lock, [&] { return job_ != nullptr && generation_ != served; });
      served = generation_;
      Job& job = *job_;
      ++working_;
      lock.unlock();
      job.work();
      lock.lock();
      if (--working_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  Job* job_ = nullptr;
  uint64_t generation_ = 0;
  int threads_ = 1;
  int working_ = 0;
  bool busy_ = false;
};

/// Never destroyed, since its threads outlive `main`. A forked child has none of them, so it gets a new pool.
Pool& pool() {
  static Pool* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { instance = new Pool; });
    return new Pool;
  }();
  return *instance;
}

}  // namespace

int thread_count() {
  static const int count = [] {
    const char* setting = std::getenv("TRANSOM_THREADS");
    const auto requested = parse_integer(setting != nullptr ? setting : "");
    return static_cast<int>(std::clamp<int64_t>(requested.value_or(std::thread::hardware_concurrency()), 1, 256));
  }();
  return count;
}

void parallel_for(int64_t count, int64_t cost, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  const int64_t worthwhile = kSmallestChunkCost / std::max<int64_t>(cost, 1);
  const int64_t chunk = std::max({int64_t{1}, worthwhile, count / (kChunksPerThread * thread_count())});
  if (chunk < count && thread_count() > 1) {
    Job job(count, chunk, body);
    if (pool().try_run(job)) return job.rethrow();
  }
  body(0, count);
}

}  // namespace transom
