#include "transom/training.h"

#include "formats/onnx/read/reader.h"
#include "formats/onnx/write/writer.h"
#include "io/staged_output.h"
#include "ir/parse.h"
#include "tensor/cast.h"
#include "testing.h"
#include "transom/transom.h"

namespace transom::testing {
namespace {

Program line() {
  return program_of(
      parse_graph("(x: f32[n, 2]) { w = constant(value=f32[1, 2]{0, 0.5}); y = linear(x, w); return y }"));
}

TEST(TrainingSession, FitsALineResumesAndConverts) {
  const TemporaryFolder folder;
  onnx::write(line(), folder / "line.onnx", {});
  const TrainingOptions options{.loss = Loss{Loss::Kind::mse}, .optimizers = {{.learning_rate = 0.2, .momentum = 0.5}}};
  TrainingSession session(folder / "line.onnx", options);
  const Batch batch{{{"", tensor_of(DType::f32, {2, 2}, {1, 0, 1, 1})}}, tensor_of(DType::f32, {2, 1}, {3, 1})};
  bool is_given = false;
  const auto one_batch = [&] { return (is_given = !is_given) ? std::optional(batch) : std::nullopt; };
  EXPECT_LT(session.fit(one_batch, 100).back(), 1e-10);
  session.save_checkpoint(folder / "checkpoint.onnx");

  TrainingSession resumed(folder / "line.onnx", options);
  resumed.load_checkpoint(folder / "checkpoint.onnx");
  EXPECT_EQ(resumed.steps(), 100);
  EXPECT_TRUE(are_close(resumed.weights().at(0).second, tensor_of(DType::f32, {1, 2}, {3, -2})));
  EXPECT_TRUE(resumed.convert(folder / "line.mlmodel").verified());
  EXPECT_TRUE(are_close(Session(load(folder / "line.mlmodel")).run(batch.inputs)[0].second, *batch.target));
}

TEST(TrainingState, OfALargeModelLiesInItsDataFile) {
  const TemporaryFolder folder;
  const Tensor state = Random(0).tensor(DType::f32, {1000});
  // The second replaces the first, which takes it through another name for its data.
  for (int round = 0; round < 2; ++round) {
    StagedOutput output(folder / "large.onnx");
    onnx::write(line(), output.path(), {.most_embedded_bytes = 100, .training_state = {{"state", state}}});
    output.commit_with_companion(onnx::repoint);
  }
  onnx::copy(StoredModel::at(folder / "large.onnx"), folder / "copy.onnx");
  std::filesystem::remove(folder / "large.onnx.data");
  const Bytes file = Bytes::map(folder / "copy.onnx");
  EXPECT_LT(file.size(), 1000);
  EXPECT_EQ(bytes_of(onnx::read_training_state(file, folder / "").at(0).second), bytes_of(state));
}

}  // namespace
}  // namespace transom::testing
