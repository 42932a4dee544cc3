#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include <pthread.h>
#include <sched.h>

#include "support/text.h"

namespace transom {
namespace {

constexpr int64_t kSmallestChunkCost = 1 << 13;
constexpr int64_t kChunksPerThread = 8;
/// Waking a thread takes longer than many a layer, so it stays awake for this long after a job.
constexpr std::chrono::microseconds kWakefulness{300};

/// Looks many times in quick succession, and then lets any other thread have the core.
template <class Condition>
bool poll(const Condition& holds) {
  for (int i = 0; i < 4000; ++i) {
    if (holds()) return true;
  }
  std::this_thread::yield();
  return false;
}

/// The chunks that one thread starts on. Others take them when they run out of their own.
struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

class Job {
 public:
  Job(int64_t count, int64_t chunk, FunctionRef<void(int64_t, int64_t)> body, std::span<Share> shares)
      : count_(count), chunk_(chunk), body_(body), shares_(shares) {
    const int64_t chunks = (count + chunk - 1) / chunk;
    const int64_t threads = std::ssize(shares);
    for (int64_t i = 0; i < threads; ++i) {
      shares[i].next.store((chunks * i + threads - 1) / threads, std::memory_order_relaxed);
      shares[i].end = (chunks * (i + 1) + threads - 1) / threads;
    }
  }

  void work(size_t thread) noexcept {
    try {
      for (size_t i = 0; i < shares_.size(); ++i) {
        Share& share = shares_[(thread + i) % shares_.size()];
        for (int64_t at = share.next++; at < share.end && !failed_; at = share.next++) {
          body_(at * chunk_, std::min((at + 1) * chunk_, count_));
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  int64_t count_;
  int64_t chunk_;
  FunctionRef<void(int64_t, int64_t)> body_;
  std::span<Share> shares_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

class Pool {
 public:
  /// Returns false, without running anything, if another job holds the pool.
  bool try_run(int64_t count, int64_t chunk, FunctionRef<void(int64_t, int64_t)> body) {
    if (busy_.exchange(true)) return false;
    start_threads();
    Job job(count, chunk, body, shares_);
    job_ = &job;
    ++generation_;
    if (sleeping_ > 0) {
      const std::lock_guard lock(mutex_);
      posted_.notify_all();
    }
    job.work(0);
    // A thread that comes late finds no job, so only those at work are waited for.
    job_ = nullptr;
    while (!poll([this] { return working_ == 0; })) continue;
    busy_ = false;
    job.rethrow();
    return true;
  }

 private:
  void start_threads() {
    try {
      for (; threads_ < shares_.size(); ++threads_) std::thread([this, index = threads_] { serve(index); }).detach();
    } catch (const std::system_error&) {
      threads_ = shares_.size();  // Those that did start take the others' shares.
    }
  }

  [[noreturn]] void serve(size_t index) {
    for (uint64_t served = 0;;) {
      await_job_after(served);
      served = generation_;
      ++working_;
      if (Job* job = job_) job->work(index);
      --working_;
    }
  }

  void await_job_after(uint64_t served) {
    const auto posted = [&] { return generation_ != served; };
    const auto idle_deadline = std::chrono::steady_clock::now() + kWakefulness;
    while (std::chrono::steady_clock::now() < idle_deadline) {
      if (poll(posted)) return;
    }
    std::unique_lock lock(mutex_);
    ++sleeping_;
    posted_.wait(lock, posted);
    --sleeping_;
  }

  std::vector<Share> shares_{static_cast<size_t>(thread_count())};
  size_t threads_ = 1;
  std::atomic<bool> busy_ = false;
  std::mutex mutex_;
  std::condition_variable posted_;
  alignas(64) std::atomic<uint64_t> generation_ = 0;
  std::atomic<Job*> job_ = nullptr;
  std::atomic<int> working_ = 0;
  std::atomic<int> sleeping_ = 0;
};

/// Never destroyed, since its threads outlive `main`. A forked child has none of them, so it gets a new pool.
Pool& pool() {
  static Pool* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { instance = new Pool; });
    return new Pool;
  }();
  return *instance;
}

int64_t usable_threads() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::thread::hardware_concurrency();
}

}  // namespace

int thread_count() {
  static const int count = [] {
    const char* setting = std::getenv("TRANSOM_THREADS");
    const auto requested = parse_integer(setting != nullptr ? setting : "");
    return static_cast<int>(std::clamp<int64_t>(requested.value_or(usable_threads()), 1, 256));
  }();
  return count;
}

void parallel_for(int64_t count, int64_t cost, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  const int64_t worthwhile = kSmallestChunkCost / std::max<int64_t>(cost, 1);
  const int64_t chunk = std::max({int64_t{1}, worthwhile, count / (kChunksPerThread * thread_count())});
  if (chunk >= count || thread_count() == 1 || !pool().try_run(count, chunk, body)) body(0, count);
}

}  // namespace transom
