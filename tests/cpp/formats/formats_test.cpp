#include "formats/coreai/read/reader.h"
#include "formats/coreai/write/writer.h"
#include "formats/coreml/network/writer.h"
#include "formats/coreml/program/package.h"
#include "formats/coreml/program/write/writer.h"
#include "formats/model_file.h"
#include "formats/onnx/write/writer.h"
#include "import/size_record.h"
#include "io/output.h"
#include "ir/parse.h"
#include "op_samples.h"
#include "random_graph.h"
#include "runtime/executor.h"
#include "runtime/feed.h"
#include "support/bytes.h"
#include "tensor/cast.h"
#include "testing.h"
#include "transom/transom.h"

namespace transom::testing {
namespace {

namespace fs = std::filesystem;

void expect_matches(const Program& source, const Program& written, const fs::path& path, double tolerance) {
  const Executor expected(source.graph);
  const Executor actual(written.graph);
  for (const int64_t size : {1, 4, 7}) {
    Tensors inputs = inputs_for(source.graph, size, size);
    const Tensors wanted = expected.run(inputs);
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = conform(inputs[i], written.graph.inputs()[i].type());
    const Tensors got = actual.run(inputs);
    for (size_t i = 0; i < wanted.size(); ++i) {
      // A file has no complex numbers, and Core ML no scalars.
      Tensor at_boundary = is_complex(wanted[i].dtype()) ? as_real_pairs(wanted[i]) : wanted[i];
      if (at_boundary.rank() == 0 && path.extension().string().starts_with(".ml"))
        at_boundary = at_boundary.reshaped({1});
      EXPECT_TRUE(are_close(got[i], at_boundary, tolerance)) << path.filename() << " at size " << size;
    }
  }
}

void expect_file_matches(const Program& source, const fs::path& path, double tolerance) {
  ModelFile file = read_model(path);
  // Some loops have no bound, and Core AI has no composite for an attention with two sizes of head.
  std::erase_if(file.violations, [](const Violation& found) {
    return found.severity == Violation::Severity::keeps_off_devices ||
           found.str().find("not a composite") != std::string::npos;
  });
  EXPECT_EQ(join(file.violations), "");
  expect_matches(source, file.program, path, tolerance);
}

/// Apple's interpreter never runs the region of a high-level op, so only this shows that it is right.
Program with_decompositions(const fs::path& path) {
  const coreai::Package package = coreai::read_package(find_model(path).stored);
  return coreai::read(package, coreai::entry_points(package)[0], {}, coreai::Meaning::decomposition);
}

bool draws(const Graph& graph) {
  return any_node(graph, [](const Node& node) { return node.op.name().starts_with("random_"); });
}

void expect_round_trips(Graph graph, int ios, int opset, double tolerance, bool as_network) {
  const Program program = program_of(std::move(graph));
  const TemporaryFolder folder;
  EXPECT_EQ(error_of([&] {
              coreml::write_package(coreml::translate(module_of(program, Precision::fp32, ios)).functions,
                                    folder / "m.mlpackage");
              expect_file_matches(program, folder / "m.mlpackage", tolerance);
              if (as_network) {
                coreml::nn::write(program, folder / "m.mlmodel");
                expect_file_matches(program, folder / "m.mlmodel", tolerance);
              }
              onnx::write(program, folder / "m.onnx", {.opset = opset});
              expect_file_matches(program, folder / "m.onnx", tolerance);
              if (draws(program.graph)) return;  // Core AI has none.
              coreai::write_package(coreai::translate(module_of(program, Precision::fp32)).package,
                                    folder / "m.aimodel");
              expect_file_matches(program, folder / "m.aimodel", tolerance);
              expect_matches(program, with_decompositions(folder / "m.aimodel"), "its decompositions", tolerance);
            }),
            "");
}

TEST(RoundTrip, EveryOp) {
  for (const OpSample& sample : op_samples()) {
    if (sample.is_for_training) continue;
    SCOPED_TRACE(sample.text);
    if (sample.text.find("conv_transpose") == std::string::npos)
      expect_round_trips(parse_graph(sample.text), 15, 18, 2e-5, false);
    // A NeuralNetwork has few convolutions with computed weights.
    expect_round_trips(parse_graph(sample.text), 26, 23, 2e-5, sample.text.find("conv") == std::string::npos);
  }
}

TEST(RoundTrip, RandomGraphs) {
  for (uint64_t seed = 0; seed < share_of(100) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    expect_round_trips(random_graph(seed, {7, true}), 15 + static_cast<int>(seed % 4), 18 + static_cast<int>(seed % 6),
                       1e-4, seed % 2 == 0);
  }
}

TEST(CoreMl, ChoosesTheOldestVersionThatHoldsTheModel) {
  const auto ios_for = [](std::string_view text) {
    return coreml::ios_of_version(coreml::translate(module_of(program_of(parse_graph(text)))).functions[0].version);
  };
  EXPECT_EQ(ios_for("(x: f32[2]) { y = exp(x); return y }"), 15);
  EXPECT_EQ(ios_for("(x: f16[2]) { y = exp(x); return y }"), 16);
  EXPECT_EQ(ios_for("(x: f32[1, 1, 2], w: f32[1, 1, 2]) { y = conv_transpose(x, w, strides=[1], dilations=[1], "
                    "pad_before=[0], pad_after=[0]); return y }"),
            17);
  EXPECT_EQ(ios_for("() { y = constant(value=f32[2]{1, 2}); return y }"), 18);
  EXPECT_TRUE(fails_with("the size n has no upper bound", [&] { ios_for("(x: f32[n]) { y = exp(x); return y }"); }));
}

TEST(Onnx, LargeWeightsGoToASecondFileThatFollowsACopy) {
  Builder b;
  const Value y = b.add(b.input({DType::f32, {600}}), b.constant(Random(0).tensor(DType::f32, {600})));
  const Program program = program_of(std::move(b).finish({y}));
  const TemporaryFolder folder;
  onnx::write(program, folder / "a.onnx", {.most_embedded_bytes = 1000});
  EXPECT_LT(fs::file_size(folder / "a.onnx"), 1000U);
  load(folder / "a.onnx").save(folder / "b.onnx");
  fs::remove(folder / "a.onnx.data");
  expect_file_matches(program, folder / "b.onnx", 0);
  EXPECT_TRUE(fails_with("a.onnx.data", [&] { load(folder / "a.onnx"); }));
}

TEST(SizeRecord, TheFirstVersionStaysReadable) {
  const std::string text =
      "version 1; size H: 32..1024 = 256; size N: 1..; input [N, 3, H, 2*H + 1]; input []; require H % 8 == 0;";
  EXPECT_EQ(SizeRecord::parse(text).str(),
            "version 1; size N: 1..; size H: 32..1024 = 256; input [N, 3, H, 2*H + 1]; input []; require H % 8 == 0;");
  EXPECT_TRUE(fails_with("newer Transom", [] { SizeRecord::parse("version 2;"); }));
}

TEST(SizeRecord, YieldsToADescriptionThatWasEdited) {
  coreml::MilModel model =
      coreml::translate(module_of(program_of(parse_graph("sizes n: 2..8 (x: f32[n]) { y = exp(x); return y }"))))
          .functions[0];
  model.inputs[0].ranges[0].highest = 64;
  const TemporaryFolder folder;
  coreml::write_package({&model, 1}, folder / "m.mlpackage");
  EXPECT_EQ(read_model(folder / "m.mlpackage").program.graph.inputs()[0].dim(0).range().str(), "2..64");
}

/// Loads and runs the file after each of many seeded corruptions. Any outcome but a crash or a foreign exception is
/// fine.
void expect_survives_damage(const fs::path& model, const fs::path& file) {
  const std::string original(Bytes::map(file).view());
  Random random(0);
  int refused = 0;
  for (int round = 0; round < 400; ++round) {
    std::string damaged =
        original.substr(0, random.chance(8) ? random.between(0, std::ssize(original)) : original.size());
    for (int flips = 0; flips < 2 && !damaged.empty(); ++flips)
      damaged[random.between(0, std::ssize(damaged) - 1)] = static_cast<char>(random.between(0, 12));
    write_file(file, damaged);
    const auto run = [&] {
      Session(load(model))
          .run({{"", random.tensor(DType::f32, {2, 3, 4})}, {"", random.tensor(DType::f32, {2, 2, 3, 4})}});
    };
    refused += error_of(run).empty() ? 0 : 1;
  }
  EXPECT_GT(refused, 100);
}

TEST(DamagedFiles, AreErrors) {
  const TemporaryFolder folder;
  const Program program = program_of(random_graph(3));
  onnx::write(program, folder / "m.onnx", {});
  expect_survives_damage(folder / "m.onnx", folder / "m.onnx");
  coreml::nn::write(program, folder / "m.mlmodel");
  expect_survives_damage(folder / "m.mlmodel", folder / "m.mlmodel");
  coreml::write_package(coreml::translate(module_of(program)).functions, folder / "m.mlpackage");
  expect_survives_damage(folder / "m.mlpackage", folder / "m.mlpackage/Data/com.apple.CoreML/model.mlmodel");
}

TEST(Api, ConvertsTheExampleAndRunsIt) {
  const TemporaryFolder folder;
  // Verification runs at the top of the ranges, which is slow under the sanitizers.
  ConvertOptions options{.sizes = {{"image_dim2", 16, 20}, {"image_dim3", 16, 20}}};
  options.precision = Precision::fp32;
  const Report report = convert(TRANSOM_EXAMPLE, folder / "m.mlpackage", options);
  EXPECT_TRUE(report.verified());
  EXPECT_GE(report.checks.size(), 3U);
  const NamedTensors inputs{{"image", Random(0).tensor(DType::f32, {1, 3, 18, 20})},
                            {"mask", Random(1).tensor(DType::f32, {1, 1, 18, 20})}};
  EXPECT_TRUE(are_close(Session(load(folder / "m.mlpackage")).run(inputs)[0].second,
                        Session(load(TRANSOM_EXAMPLE)).run(inputs)[0].second));
}

}  // namespace
}  // namespace transom::testing
