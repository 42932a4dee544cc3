#pragma once

#include <chrono>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace transom {

/// How long one kernel took, with all that was fused into it.
struct Timing {
  std::string_view kernel;
  const Node* node;
  double seconds;
};

using Profile = std::vector<Timing>;

/// Adds the time of its scope to a profile, unless that is null.
class Stopwatch {
 public:
  Stopwatch(Profile* profile, std::string_view kernel, const Node* node)
      : profile_(profile),
        kernel_(kernel),
        node_(node),
        start_(profile != nullptr ? Clock::now() : Clock::time_point()) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() {
    if (profile_ != nullptr)
      profile_->push_back({kernel_, node_, std::chrono::duration<double>(Clock::now() - start_).count()});
  }

 private:
  using Clock = std::chrono::steady_clock;

  Profile* profile_;
  std::string_view kernel_;
  const Node* node_;
  Clock::time_point start_;
};

}  // namespace transom
