// What C++ users can do with the public headers, beyond the manual's snippets.

#include <transom/transom.h>

#include "formats/coreml/program/package.h"
#include "formats/coreml/program/write/writer.h"
#include "ir/parse.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "testing.h"

namespace transom::testing {
namespace {

TEST(PublicInterface, InspectsAndCompresses) {
  const TemporaryFolder folder;
  convert(TRANSOM_EXAMPLE, folder / "m.onnx", {.verify = false});
  const Inspection found = inspect(folder / "m.onnx");
  EXPECT_EQ(found.format, "ONNX");
  EXPECT_EQ(found.inputs.at(0).shape, (std::vector<AxisSpec>{1, 3, "image_dim2", "image_dim3"}));
  EXPECT_TRUE(found.targets.at(0).blockers.empty());

  const compression::Scheme bytes{.method = compression::Quantize(), .weight_threshold = 256};
  const CompressionReport report = compress(folder / "m.onnx", folder / "small.onnx", {compression::Plan{bytes}});
  EXPECT_LT(report.bytes_after, report.bytes_before);
  EXPECT_LT(report.deviation.outputs.at(0).error, 0.03);
}

TEST(PublicInterface, KeepsAStateBetweenRuns) {
  Program program = program_of(parse_graph("(x: f16[2], s: f16[2]) { t = add(s, x); y = neg(t); return y, t }"));
  program.signature.state_count = 1;
  const TemporaryFolder folder;
  coreml::write_package(coreml::translate(module_of(program)).functions, folder / "m.mlpackage");

  const Model model = load(folder / "m.mlpackage");
  const Session session(model);
  const NamedTensors inputs{{"x0", tensor_of(DType::f16, {2}, {1, 2})}};
  NamedTensors state = model.make_state();
  session.run(inputs, state);
  EXPECT_TRUE(fails_with("is missing", [&] { session.run({}, state); }));
  const NamedTensors outputs = session.run(inputs, state);
  ASSERT_EQ(outputs.size(), 1);
  EXPECT_EQ(to_doubles(outputs[0].second), (std::vector<double>{-2, -4}));
  EXPECT_EQ(to_doubles(state.at(0).second), (std::vector<double>{2, 4}));
}

TEST(PublicInterface, DoesNotTakeABugForARefusal) {
  EXPECT_THROW(error_of([] { fail_internally("the impossible happened"); }), InternalError);
}

}  // namespace
}  // namespace transom::testing
