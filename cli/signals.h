#pragma once

namespace transom::cli {

/// Makes Ctrl-C, a hang-up and a plain `kill` remove unfinished outputs before they end the process, and makes a limit
/// on the size of files an ordinary error. Call it before any thread starts.
void handle_signals();

}  // namespace transom::cli
