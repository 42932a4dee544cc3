// libFuzzer's entry points. Its own limits count wall time, which means little on a busy machine, so these count
// processor time.
//
// Usage: transom_fuzz --target=NAME [--seconds=N] [libFuzzer's options] [CORPUS... | CASE...]

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <span>

#include <sys/time.h>
#include <unistd.h>

#include "fuzz/mutate.h"
#include "fuzz/targets.h"
#include "support/error.h"

namespace {

namespace fs = std::filesystem;

constexpr time_t kSecondsPerInput = 20;

transom::fuzz::Target target = nullptr;
int64_t seconds = 0;

/// With 0, the timer is off.
void abort_after(time_t processor_seconds) {
  const itimerval timer{.it_value = {.tv_sec = processor_seconds}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  std::string_view name;
  for (const std::string_view argument : std::span(*arguments, *count)) {
    const std::string_view value = argument.substr(argument.find('=') + 1);
    if (argument.starts_with("--target=")) name = value;
    if (argument.starts_with("--seconds=")) seconds = transom::parse_integer(value).value();
  }
  target = transom::fuzz::find_target(name);
  std::signal(SIGPROF, [](int) { std::abort(); });
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (seconds > 0 && std::clock() / CLOCKS_PER_SEC >= seconds) std::raise(SIGINT);
  static const fs::path scratch = fs::temp_directory_path() / fmt::format("transom-fuzz-{}", getpid());
  fs::create_directory(scratch);
  abort_after(kSecondsPerInput);
  try {
    target({reinterpret_cast<const char*>(data), size}, scratch);
  } catch (const transom::Error&) {
    // A refusal is the right answer to most inputs.
  }
  abort_after(0);
  fs::remove_all(scratch);
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  return transom::fuzz::mutate({reinterpret_cast<const char*>(data), size}, seed)
      .copy(reinterpret_cast<char*>(data), capacity);
}
