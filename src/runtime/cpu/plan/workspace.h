#pragma once

#include <map>
#include <memory>
#include <vector>

namespace transom {

/// The memory of one run, kept for the next so that it finds its pages in place.
class Workspace {
 public:
  /// At least so many bytes, valid until the next call.
  std::byte* arena(size_t bytes);
  /// Memory for a result, which lives for as long as anybody holds it. An earlier result's is used again once free.
  std::shared_ptr<std::byte> result(size_t bytes);
  /// Lets go of the results' memory that the last few runs had no use for.
  void end_run();

  /// Of a plan's buffers.
  std::vector<std::byte*> addresses;

 private:
  struct Lent {
    std::shared_ptr<std::byte> memory;
    int64_t run;
  };

  std::shared_ptr<std::byte> arena_;
  size_t arena_bytes_ = 0;
  std::multimap<size_t, Lent> lent_;
  int64_t run_ = 0;
};

/// Gives each run a workspace that no other is using.
class Workspaces {
 public:
  std::unique_ptr<Workspace> take();
  void give_back(std::unique_ptr<Workspace> workspace);

 private:
  std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace transom
