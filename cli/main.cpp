#include <map>

#include <CLI/CLI.hpp>
#ifdef TRANSOM_HAS_MIMALLOC
#include <mimalloc.h>
#endif

#include "arguments.h"
#include "commands.h"
#include "python.h"
#include "signals.h"
#include "transom/transom.h"

namespace transom::cli {
namespace {

class CommandLine {
 public:
  CommandLine()
      : app_("Converts PyTorch models to Core ML, Core AI and ONNX, and proves the result by running it.", "transom") {
    app_.set_version_flag("--version", std::string("transom ") + version());
    app_.require_subcommand(1);
    app_.footer("Exit status: 0 done, 1 refused, 2 wrong usage, 3 verification failed.");
    add_convert();
    add_generate();
    add_compress();

    CLI::App& split = add("split", "Split a converted model into parts that run in order.",
                          "model.mlpackage -o parts --size 1GB", split_command);
    add_model(split);
    split.add_option("-o,--output", flags_.output, "The folder for the parts.")->required();
    split.add_option("--size", flags_.part_bytes, "The limit on each part; by default there are two halves.")
        ->transform(CLI::AsSizeValue(true));
    split.add_flag("--no-verify", flags_.no_verify, "Do not run the parts.");

    CLI::App& run =
        add("run", "Run a model on the CPU.", "model.mlpackage -i image=image.npy -o result.npz", run_command);
    add_model(run);
    add_list(run, "-i,--input", flags_.tensors, "NAME=FILE",
             "An input, from an .npy, .npz, PNG or JPEG file. A bare FILE goes by its arrays' names.");
    run.add_option("--resize", flags_.resize, "Brings a picture to the model's size.")
        ->check(CLI::IsMember({"crop", "stretch"}));
    run.add_option("-o,--output", flags_.output, "The .npz file for the outputs, or a .png for an image.");

    CLI::App& verify = add("verify", "Compare two models by running both.", "model.pt2 model.onnx", verify_command);
    add_model(verify);
    verify.add_option("converted", flags_.converted, "The model to check against the first.")->required();
    add_verification(verify);

    CLI::App& inspect = add("inspect", "Show a model's inputs, outputs and ops, and what blocks each target.",
                            "model.pt2", inspect_command);
    add_model(inspect);
    add_shapes(inspect);
    inspect.add_flag("--graph", flags_.graph, "Also print the graph.");

    CLI::App& bench = add("bench", "Time a model on the CPU.", "model.onnx --profile", bench_command);
    add_model(bench);
    add_shapes(bench);
    add_list(bench, "-i", flags_.tensors, "NAME=FILE", "An input, as for run. The others are seeded.");
    bench.add_option("--runs", flags_.runs, "How many runs to time; by default a second's worth.")
        ->check(CLI::PositiveNumber);
    bench.add_flag("--profile", flags_.profile, "Also show where the time goes.");

    CLI::App& ops = add("ops", "List the ops that can be read.", "--format onnx", ops_command);
    ops.add_option("--format", flags_.format, "Whose ops; torch by default.")->check(CLI::IsMember(op_sets()));
  }

  ExitStatus run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      return commands_.at(app_.get_subcommands()[0])(flags_);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return kDone;
    } catch (const CLI::ParseError& error) {
      return report_failure(flags_, std::string(error.what()) + "\nSee transom --help.", kWrongUsage);
    } catch (const UsageError& error) {
      return report_failure(flags_, error.what(), kWrongUsage);
    } catch (const VerificationError& error) {
      return report_failure(flags_, error.what(), kMismatch);
    } catch (const std::exception& error) {
      return report_failure(flags_, error.what(), kRefused);
    }
  }

 private:
  using Command = ExitStatus (*)(const Flags&);

  CLI::App& add(const std::string& name, const std::string& summary, const std::string& example, Command command) {
    CLI::App& sub = *app_.add_subcommand(name, summary);
    sub.footer("Example:\n  transom " + name + " " + example);
    sub.add_flag("--json", flags_.json, "Print the result as JSON.");
    sub.add_flag("-q,--quiet", flags_.quiet, "Print only errors.");
    commands_[&sub] = command;
    return sub;
  }

  void add_model(CLI::App& command) {
    command.add_option("model", flags_.model, "A PyTorch (.pt2 or TorchScript), ONNX, Core ML or Core AI model.")
        ->required();
    command.add_option("--function", flags_.convert.function, "Of a model with several functions, the one to use.");
  }

  /// Each use takes one value, so that a model's name may follow.
  static void add_list(CLI::App& command, const std::string& flag, std::vector<std::string>& values,
                       const std::string& form, const std::string& help) {
    command.add_option(flag, values, help)->type_name(form)->allow_extra_args(false);
  }

  void add_shapes(CLI::App& command) {
    add_list(command, "--input", flags_.inputs, "NAME:SHAPE[:DTYPE]",
             "Reshapes the input of that name, or else renames the next one.");
    add_list(command, "--dim", flags_.sizes, "NAME=LOW..HIGH[:DEFAULT]",
             "The range of a flexible size, or a list such as H=256,512.");
  }

  void add_samples(CLI::App& command) {
    add_list(command, "--sample", flags_.tensors, "NAME=FILE",
             "An input to verify with, from an .npy, .npz, PNG or JPEG file.");
  }

  void add_verification(CLI::App& command) {
    add_samples(command);
    command.add_option("--samples", flags_.samples, "Further inputs to verify with, one file for each.")
        ->type_name("FOLDER");
    command.add_option("--tolerance", flags_.convert.tolerance,
                       "The limit on the relative error; 0.001, or 0.03 in fp16.");
  }

  void add_goal(CLI::App& command) {
    compression::Goal& goal = flags_.goal;
    command.add_option("--weight-bits", goal.weight_bits, "Compresses the weights, with the samples for calibration.")
        ->check(CLI::Range(2, 8));
    command.add_option("--activation-bits", goal.activation_bits, "Rounds the activations too.")
        ->check(CLI::IsMember({8}));
    command
        .add_option("--max-error", goal.max_error,
                    "The limit on compression's error. Without bits, gives the smallest model within it.")
        ->check(CLI::PositiveNumber);
    command.add_flag("--palettes", goal.palettes, "Stores calibrated weights as indices into a table.");
  }

  void add_convert() {
    CLI::App& convert =
        add("convert", "Convert a model, and verify the written file.",
            "model.pt2 -o model.mlpackage --input image:1x3xHxW --dim H=64..1024 --dim W=64..1024", convert_command);
    add_model(convert);
    convert.add_option("-o,--output", flags_.output, "The .mlpackage, .mlmodel, .aimodel or .onnx to write.")
        ->required();
    add_shapes(convert);
    add_list(convert, "--output-name", flags_.outputs, "NAME[:DTYPE]", "Renames and retypes the outputs, in order.");
    add_list(convert, "--image", flags_.images, "NAME[:rgb|bgr|gray|gray16][:scale=S,S,S][:bias=B,B,B]",
             "Makes a named input or output an image.");
    add_list(convert, "--state", flags_.states, "BUFFER", "Keeps a buffer between predictions.");
    add_list(convert, "--fix", flags_.fixed, "NAME=VALUE",
             "Makes an input part of the model: a number, true, false or none.");
    add_list(convert, "--default", flags_.defaults, "NAME=VALUE", "Makes a named input optional.");
    convert.add_flag("--noise-as-input", flags_.convert.noise_as_input, "Makes an input of each random draw.");
    CLI::Option* labels =
        convert.add_option("--labels", flags_.labels, "Makes a classifier, from a file with a class on each line.");
    convert.add_flag("--detector", flags_.detector, "With --labels, makes an object detector for Vision instead.")
        ->needs(labels);
    add_list(convert, "--keep-fp32", flags_.convert.keep_fp32, "NAME",
             "Leaves a module, an op, or all ops of an ML Program type out of fp16.");
    convert.add_option("--report", flags_.report, "Also writes the report as a web page.")->type_name("FILE.html");
    add_verification(convert);
    add_goal(convert);
    convert.add_option("--for", flags_.unit, "Chooses the forms that suit this unit.")
        ->check(CLI::IsMember({"neural-engine", "gpu"}));
    convert
        .add_option("--precision", flags_.precision,
                    "By default fp16 for Apple's formats, and the model's own for ONNX.")
        ->check(CLI::IsMember({"fp16", "fp32"}));
    convert.add_option("--target", flags_.target, "By default the oldest that can hold the model.")
        ->transform(CLI::IsMember({"ios13", "ios14", "ios15", "ios16", "ios17", "ios18", "ios26"}, CLI::ignore_case));
    convert.add_option("--opset", flags_.convert.opset, "The ONNX opset; 18 by default.");
    convert.add_flag("--no-verify", flags_.no_verify, "Do not run the written file.");
    add_list(convert, "--print-after", flags_.convert.print_after, "PASS",
             "Prints the graph to standard error after a pass, or after all.");
    convert.get_option("model")->description(
        "A PyTorch, ONNX, Core ML or Core AI file, or hf:NAME for a model of transformers.");
    convert.add_option("--context", flags_.context, "For hf:NAME, the most tokens; the model's own limit, up to 2048.")
        ->check(CLI::PositiveNumber);
    convert.add_option("--revision", flags_.revision, "For hf:NAME, the branch, tag or commit.");
    convert.add_flag("--trust-remote-code", flags_.trust_remote_code,
                     "For hf:NAME, lets the model's own Python code run.");
  }

  void add_generate() {
    CLI::App& generate = add("generate", "Generate text with a model that was converted from hf:NAME.",
                             "chat.mlpackage \"Why is the sky blue?\"", generate_command);
    GenerationFlags& flags = flags_.generation;
    generate.add_option("model", flags_.model, "The converted model.")->required();
    generate.add_option("prompt", flags.prompt, "The text to answer or to continue.");
    generate.add_option("--audio", flags.audio, "For a speech model, the sound to transcribe.")->type_name("FILE");
    generate.add_option("--language", flags.language, "The spoken language, such as de; by default it is detected.");
    generate.add_option("--max-new-tokens", flags.max_new_tokens, "By default, as many as the context holds.");
    generate.add_option("--temperature", flags.temperature, "Samples; by default the likeliest token is taken.");
    generate.add_option("--top-k", flags.top_k, "Samples only among so many of the likeliest tokens.");
    generate.add_option("--top-p", flags.top_p, "Samples only among the likeliest tokens that make up this share.");
    generate.add_option("--seed", flags.seed, "Makes sampling repeatable.");
    generate.add_flag("--no-chat", flags.no_chat, "Continues the text as it is, without the chat template.");
  }

  void add_compress() {
    CLI::App& compress = add("compress", "Make a model's weights smaller, and measure how its outputs change.",
                             "model.mlpackage -o small.mlpackage --samples inputs --weight-bits 4", compress_command);
    compress.add_option("model", flags_.model, "A Core ML, Core AI or ONNX model.")->required();
    compress.add_option("-o,--output", flags_.output, "What to write, in the same format.")->required();
    add_goal(compress);
    compress.add_option("--samples", flags_.samples, "Real inputs to calibrate with, one file for each.")
        ->type_name("FOLDER");
    compress.add_option("--report", flags_.report, "Also writes the report as a web page.")->type_name("FILE.html");
    CLI::Option* quantize =
        compress.add_option("--quantize", flags_.quantize, "Without calibration, store integers of so many bits.")
            ->check(CLI::IsMember({4, 8}));
    compress.add_option("--block", flags_.block, "A scale for so many input channels, and not for all.")
        ->check(CLI::PositiveNumber)
        ->needs(quantize);
    CLI::Option* palettize =
        compress.add_option("--palettize", flags_.palettize, "Store indices of so many bits into a table.")
            ->check(CLI::IsMember({1, 2, 3, 4, 6, 8}))
            ->excludes(quantize);
    compress.add_option("--prune", flags_.prune, "Drop this share of each weight, the smallest elements.")
        ->check(CLI::Range(0.0, 1.0))
        ->excludes(quantize, palettize);
    add_samples(compress);
    compress.add_flag("--no-verify", flags_.no_verify, "Do not run the files.");
  }

  CLI::App app_;
  Flags flags_;
  std::map<const CLI::App*, Command> commands_;
};

}  // namespace
}  // namespace transom::cli

int main(int argc, char** argv) {
#ifdef TRANSOM_HAS_MIMALLOC
  mi_option_enable(mi_option_large_os_pages);  // A large graph spans more small pages than the TLB holds.
#endif
  try {
    transom::cli::handle_signals();
    return transom::cli::CommandLine().run(argc, argv);
  } catch (...) {
    return transom::cli::kRefused;  // Even printing the error failed.
  }
}
