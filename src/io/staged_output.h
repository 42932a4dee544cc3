#pragma once

#include <filesystem>
#include <mutex>
#include <string_view>

namespace transom {

/// A hidden folder beside `destination`, in which an output is written and checked before it takes its place.
/// Without `commit`, nothing at the destination changes. What a killed process left there is cleared away.
/// An output that replaces another is flushed to the disk first, so that a power cut leaves one of the two.
class StagedOutput {
 public:
  /// Writes `copy`: the model `staged`, changed so that it looks for its companion under the name `companion`.
  using Repoint = void (*)(const std::filesystem::path& staged, std::string_view companion,
                           const std::filesystem::path& copy);

  enum class Flush : uint8_t { when_replacing, always };

  explicit StagedOutput(const std::filesystem::path& destination, Flush flush = Flush::when_replacing);
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  ~StagedOutput();

  /// Where to write. It has the destination's name.
  std::filesystem::path path() const;
  const std::filesystem::path& destination() const { return destination_; }

  /// Removes what was written, for another attempt.
  void start_over() const;
  void commit();
  /// For a model that may have written one more file beside `path()`. At every moment, the model at the destination
  /// finds the companion that belongs to it, also while other processes write there.
  void commit_with_companion(Repoint repoint);

  /// Removes all that this process has staged. No output changes until the result is released, so the caller can end
  /// the process.
  [[nodiscard]] static std::unique_lock<std::mutex> discard_all();

 private:
  bool needs_flush() const;

  std::filesystem::path destination_;
  Flush flush_;
  std::filesystem::path folder_;
  /// An open file, whose lock tells other processes that the folder is in use.
  int claim_ = -1;
};

/// `path` without the trailing slash that shells add to a package's name.
std::filesystem::path without_trailing_slash(const std::filesystem::path& path);

}  // namespace transom
