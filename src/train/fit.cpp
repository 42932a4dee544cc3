#include "train/fit.h"

#include <chrono>
#include <cstdio>

#include <unistd.h>

#include "support/error.h"
#include "train/ranks.h"

namespace transom::train {
namespace {

using Clock = std::chrono::steady_clock;

/// One epoch's losses, and its line on the terminal, which is rewritten as they come.
class EpochLine {
 public:
  /// `expected` is the number of steps in the epoch before, or 0.
  EpochLine(std::string title, int64_t expected) : title_(std::move(title)), expected_(expected) {}
  EpochLine(const EpochLine&) = delete;
  EpochLine& operator=(const EpochLine&) = delete;
  ~EpochLine() {
    if (is_shown_ && steps_ > 0) std::fputc('\n', stderr);
  }

  void add(double loss) {
    total_ += loss;
    if (++steps_ == 1 || Clock::now() - shown_at_ > std::chrono::milliseconds(100)) show();
  }

  void show() {
    if (!is_shown_) return;
    shown_at_ = Clock::now();
    const double seconds = std::chrono::duration<double>(shown_at_ - start_).count();
    const std::string line = fmt::format("\r{}  step {}{}  loss {:.4g}  {:.1f} s\x1b[K", title_, steps_,
                                         steps_ < expected_ ? fmt::format("/{}", expected_) : "", mean(), seconds);
    std::fputs(line.c_str(), stderr);
  }

  int64_t steps() const { return steps_; }
  double mean() const { return total_ / static_cast<double>(steps_); }

 private:
  std::string title_;
  int64_t expected_;
  bool is_shown_ = isatty(STDERR_FILENO) != 0 && ranks::own() == 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_at_;
  int64_t steps_ = 0;
  double total_ = 0;
};

}  // namespace

std::vector<double> fit(const std::function<StepResult(const Batch&)>& step, const BatchSource& batches,
                        int64_t epochs) {
  check(epochs >= 0, "the number of epochs is {}", epochs);
  std::vector<double> means;
  int64_t length = 0;
  for (int64_t epoch = 1; epoch <= epochs; ++epoch) {
    EpochLine line(fmt::format("epoch {}/{}", epoch, epochs), length);
    while (const std::optional<Batch> batch = batches()) {
      const std::optional<double> loss = step(*batch).loss;
      if (!loss) fail("there is no loss to fit");
      line.add(*loss);
    }
    length = line.steps();
    check(length > 0, "epoch {} has no batches{}", epoch, epoch > 1 ? "; they can only be gone through once" : "");
    line.show();
    means.push_back(line.mean());
  }
  return means;
}

}  // namespace transom::train
