#include "python.h"

#include <array>
#include <csignal>
#include <filesystem>

#include <unistd.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

#include "arguments.h"
#include "io/json_output.h"
#include "support/error.h"
#include "support/text.h"

namespace transom::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHubPrefix = "hf:";
constexpr const char* kNoPackage =
    "hf: and generate need Transom's Python package, and this is the native command alone; run "
    "`pip install 'transom[pretrained]'`, and use the command that it installs";

/// `-c` puts the working folder first on the path, where it could shadow any module.
constexpr const char* kBootstrap = R"(
import sys
sys.path = [folder for folder in sys.path if folder]
try:
    from transom._command import main
except ModuleNotFoundError as error:
    sys.exit("transom: " + (sys.argv[2] if error.name.startswith("transom") else str(error)))
sys.exit(main(sys.argv[1]))
)";

fs::path own_path() {
  std::error_code ignored;
#ifdef __APPLE__
  std::array<char, 4096> path{};
  uint32_t size = path.size();
  return _NSGetExecutablePath(path.data(), &size) == 0 ? fs::canonical(path.data(), ignored) : fs::path();
#else
  return fs::canonical("/proc/self/exe", ignored);
#endif
}

/// An environment has its interpreter beside its commands. Otherwise it is the one on the path.
[[noreturn]] void hand_over(const Flags& flags, JsonOutput request) {
  request["json"] = flags.json;
  request["quiet"] = flags.quiet;
  const std::string encoded = json_text(request);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  // Paths and the prompt are arguments of their own, since they need not be UTF-8.
  for (const fs::path& python : {own_path().parent_path() / "python3", fs::path("python3")}) {
    execlp(python.c_str(), python.c_str(), "-c", kBootstrap, encoded.c_str(), kNoPackage, flags.model.c_str(),
           flags.output.c_str(), flags.report.c_str(), flags.generation.prompt.value_or("").c_str(),
           flags.generation.audio.c_str(), nullptr);
  }
  fail("{}", kNoPackage);
}

template <class T>
JsonOutput or_null(const std::optional<T>& value) {
  return value ? JsonOutput(*value) : JsonOutput();
}

}  // namespace

bool names_pretrained_model(std::string_view model) { return model.starts_with(kHubPrefix); }

ExitStatus convert_pretrained_command(const Flags& flags) {
  const ConvertOptions& options = flags.convert;
  const bool has_lists = !flags.inputs.empty() || !flags.sizes.empty() || !flags.outputs.empty() ||
                         !flags.images.empty() || !flags.states.empty() || !flags.tensors.empty() ||
                         !flags.fixed.empty() || !flags.defaults.empty();
  if (has_lists || options.noise_as_input || !flags.labels.empty() || !flags.samples.empty() ||
      !options.function.empty())
    throw UsageError("an hf: model has its own interface and samples, so no option may describe them");
  hand_over(flags,
            {{"command", "convert"},
             {"precision", flags.precision},
             {"target", flags.target},
             {"keywords",
              {{"context", or_null(flags.context)},
               {"revision", or_null(flags.revision)},
               {"trust_remote_code", flags.trust_remote_code},
               {"verify", !flags.no_verify},
               {"opset", or_null(options.opset)},
               {"tolerance", or_null(options.tolerance)},
               {"weight_bits", or_null(flags.goal.weight_bits)},
               {"activation_bits", or_null(flags.goal.activation_bits)},
               {"max_error", or_null(flags.goal.max_error)},
               {"palettes", flags.goal.palettes},
               {"optimize_for", flags.unit.empty() ? JsonOutput() : JsonOutput(replace_all(flags.unit, "-", "_"))},
               {"keep_fp32", options.keep_fp32},
               {"print_after", options.print_after}}}});
}

ExitStatus generate_command(const Flags& flags) {
  const GenerationFlags& given = flags.generation;
  if (given.prompt.has_value() == !given.audio.empty()) throw UsageError("give either a prompt or --audio");
  hand_over(flags, {{"command", "generate"},
                    {"keywords",
                     {{"max_new_tokens", or_null(given.max_new_tokens)},
                      {"temperature", or_null(given.temperature)},
                      {"top_k", or_null(given.top_k)},
                      {"top_p", or_null(given.top_p)},
                      {"seed", or_null(given.seed)},
                      {"language", or_null(given.language)},
                      {"chat", given.no_chat ? JsonOutput(false) : JsonOutput()}}}});
}

}  // namespace transom::cli
