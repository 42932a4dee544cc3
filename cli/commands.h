#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transom/options.h"

namespace transom::cli {

enum ExitStatus : int { kDone = 0, kRefused = 1, kWrongUsage = 2, kMismatch = 3 };

struct GenerationFlags {
  std::optional<std::string> prompt;
  std::string audio;
  std::optional<int64_t> max_new_tokens;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<int64_t> seed;
  std::optional<std::string> language;
  bool no_chat = false;
};

/// The flags of all commands, as they were typed.
struct Flags {
  /// The options that need no parsing.
  ConvertOptions convert;
  GenerationFlags generation;
  compression::Goal goal;
  std::string model;
  std::string converted;
  std::string output;
  std::vector<std::string> inputs;
  std::vector<std::string> sizes;
  std::vector<std::string> tensors;
  std::string samples;
  std::vector<std::string> outputs;
  std::vector<std::string> images;
  std::vector<std::string> states;
  std::vector<std::string> fixed;
  std::vector<std::string> defaults;
  std::string labels;
  std::string resize;
  bool detector = false;
  std::string report;
  std::string precision;
  std::string unit;
  std::string target;
  std::string format = "torch";
  std::optional<int> quantize;
  std::optional<int64_t> block;
  std::optional<int> palettize;
  std::optional<double> prune;
  std::optional<int> runs;
  std::optional<int64_t> context;
  std::optional<std::string> revision;
  std::optional<uint64_t> part_bytes;
  bool trust_remote_code = false;
  bool no_verify = false;
  bool profile = false;
  bool graph = false;
  bool json = false;
  bool quiet = false;

  bool has_goal() const { return goal.weight_bits || goal.activation_bits || goal.max_error || goal.palettes; }
};

ExitStatus convert_command(const Flags& flags);
ExitStatus compress_command(const Flags& flags);
ExitStatus split_command(const Flags& flags);
ExitStatus run_command(const Flags& flags);
ExitStatus verify_command(const Flags& flags);
ExitStatus inspect_command(const Flags& flags);
ExitStatus bench_command(const Flags& flags);
ExitStatus ops_command(const Flags& flags);

/// Prints to standard error, and as JSON to standard output if that was asked for.
ExitStatus report_failure(const Flags& flags, const std::string& message, ExitStatus status);

}  // namespace transom::cli
