#pragma once

#include <optional>
#include <string>
#include <vector>

namespace transom::train {

/// How this process was started, if it was started together with others.
struct Launch {
  /// Nothing for a process that is alone. Fails if there are others, and no way to reach them.
  static std::optional<Launch> of_this_process();

  /// For messages, such as "srun".
  std::string launcher;
  /// 0 if the launcher does not say.
  int64_t count = 0;
  /// The MPI libraries that may belong to the launcher, as `dlopen` takes them, the likeliest first.
  std::vector<std::string> libraries;
};

}  // namespace transom::train
