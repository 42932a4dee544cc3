// The C++ snippets of the manual, word for word.

#include <transom/training.h>
#include <transom/transom.h>

#include "formats/onnx/write/writer.h"
#include "ir/parse.h"
#include "testing.h"

namespace transom::testing {
namespace {

namespace fs = std::filesystem;

class Manual : public ::testing::Test {
 protected:
  Manual() { fs::current_path(folder_ / "."); }
  ~Manual() override {
    std::error_code ignored;
    fs::current_path(before_, ignored);
  }

 private:
  fs::path before_ = fs::current_path();
  TemporaryFolder folder_;
};

TEST_F(Manual, ConvertsAndRuns) {
  fs::copy_file(TRANSOM_EXAMPLE, "inpainter.pt2");
  const Tensor image = Random(0).tensor(DType::f32, {1, 3, 20, 24});
  const Tensor mask = Random(1).tensor(DType::f32, {1, 1, 20, 24});

  const transom::ConvertOptions options{.sizes = {{"image_dim2", 16, 24}, {"image_dim3", 16, 24}}};
  const transom::Report report = transom::convert("inpainter.pt2", "model.onnx", options);
  const transom::Session session(transom::load("model.onnx"));
  const transom::NamedTensors outputs = session.run({{"image", image}, {"mask", mask}});

  EXPECT_TRUE(report.verified());
  EXPECT_EQ(outputs.at(0).second.shape(), image.shape());
}

TEST_F(Manual, Trains) {
  Program program = program_of(parse_graph(R"((x: f32[4, 2]) {
    w = constant(value=f32[2, 3]{1, 2, 3, 4, 5, 6}); y = matmul(x, w); return y })"));
  program.signature.inputs = {"image"};
  onnx::write(program, "model.onnx", {});
  const Tensor images = Random(0).tensor(DType::f32, {4, 2});
  const Tensor labels = Random(1).tensor(DType::i64, {4});

  transom::TrainingSession session("model.onnx", {.loss = transom::Loss{transom::Loss::Kind::cross_entropy},
                                                  .optimizers = {{.learning_rate = 0.01, .momentum = 0.9}}});
  const double loss = session.step({{{"image", images}}, labels}).loss.value();
  session.convert("model.mlpackage");

  EXPECT_LT(session.step({{{"image", images}}, labels}).loss, loss);
  EXPECT_TRUE(fs::exists("model.mlpackage/Manifest.json"));
}

}  // namespace
}  // namespace transom::testing
