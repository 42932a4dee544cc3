// These need nothing but the thread pool, so that they can be built alone under ThreadSanitizer.

#include "support/parallel.h"

#include <algorithm>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "support/error.h"

namespace transom::testing {
namespace {

constexpr int64_t kCostly = 1 << 20;

/// The counts are plain integers, so a missing fence between the workers and the caller is a race.
bool visits_each_index_once(int64_t count) {
  std::vector<int> visits(count);
  parallel_for(count, kCostly, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  return std::ranges::count(visits, 1) == count;
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  std::vector<std::thread> callers;
  callers.reserve(3);
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([] {
      for (int64_t count = 0; count < 200; ++count) EXPECT_TRUE(visits_each_index_once(count));
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST(ThreadPool, RunsLoopsInsideLoops) {
  parallel_for(16, kCostly, [](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) EXPECT_TRUE(visits_each_index_once(i));
  });
}

TEST(ThreadPool, PassesOnAnErrorAndGoesOnWorking) {
  for (int64_t failing = 0; failing < 64; ++failing) {
    const auto work = [&](int64_t begin, int64_t end) { check(failing < begin || failing >= end, "it failed"); };
    EXPECT_THROW(parallel_for(64, kCostly, work), Error);
    EXPECT_TRUE(visits_each_index_once(64));
  }
}

}  // namespace
}  // namespace transom::testing
