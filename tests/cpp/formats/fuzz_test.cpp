#include "formats/coreai/write/writer.h"
#include "formats/coreml/network/writer.h"
#include "formats/coreml/program/package.h"
#include "formats/coreml/program/write/writer.h"
#include "formats/onnx/write/writer.h"
#include "fuzz/bundle.h"
#include "fuzz/targets.h"
#include "ir/parse.h"
#include "support/bytes.h"
#include "testing.h"

namespace transom::testing {
namespace {

namespace fs = std::filesystem;

/// Empty if the input is read, and run if that is cheap.
std::string refusal_of(std::string_view target, std::string_view input) {
  const TemporaryFolder scratch;
  return error_of([&] { fuzz::find_target(target)(input, scratch / "."); });
}

std::string bundle_of(const fs::path& folder) {
  fuzz::Bundle bundle;
  for (const fs::path& file : fs::recursive_directory_iterator(folder)) {
    if (fs::is_regular_file(file))
      bundle.push_back({file.lexically_relative(folder).string(), std::string(Bytes::map(file).view())});
  }
  return fuzz::pack(bundle);
}

TEST(Fuzz, TargetsReachTheRuntime) {
  // Only a run shows that an index is out of range.
  constexpr std::string_view kText = R"((x: f32[3], i: i64[2]) {
    far = constant(value=i64[]{50}); j = add(i, far); y = gather(x, j, axis=0); return y })";
  const Program program = program_of(parse_graph(kText));
  const TemporaryFolder files;
  const TemporaryFolder package;
  onnx::write(program, files / "model.onnx", {});
  coreml::nn::write(program, files / "model.mlmodel");
  coreml::write_package(coreml::translate(module_of(program)).functions, package / "m");
  coreai::write_package(coreai::translate(ModuleToWrite{module_of(program).functions}).package, package / "a");
  for (const auto& [target, input] : {std::pair{"text", std::string(kText)},
                                      {"onnx", bundle_of(files / ".")},
                                      {"neuralnetwork", bundle_of(files / ".")},
                                      {"mlprogram", bundle_of(package / "m")},
                                      {"coreai", bundle_of(package / "a")}})
    EXPECT_NE(refusal_of(target, input).find("index 5"), std::string::npos) << refusal_of(target, input);
}

TEST(Fuzz, TorchScriptRaisesBeforeItsFirstOp) {
  constexpr const char* kModule = "\200\002c__torch__\nM\n)\201}b.";
  constexpr const char* kCode = R"(class M(Module):
  def forward(self: __torch__.M, x: Tensor) -> Tensor:
    return ((x, ))[1]
)";
  const std::string model = fuzz::pack(
      {{"version", "3\n"}, {"data.pkl", kModule}, {"constants.pkl", "\200\002)."}, {"code/__torch__.py", kCode}});
  const std::string refusal = refusal_of("torchscript", model);
  EXPECT_NE(refusal.find("the model raises an exception"), std::string::npos) << refusal;
}

}  // namespace
}  // namespace transom::testing
