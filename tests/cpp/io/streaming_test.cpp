#include <cmath>
#include <numeric>

#include "io/bulk_write.h"
#include "io/json.h"
#include "io/json_output.h"
#include "io/output.h"
#include "support/bytes.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "tensor/half.h"
#include "tensor/strided.h"
#include "testing.h"

namespace transom::testing {
namespace {

Tensor transposed(const Tensor& matrix) {
  return gather_strided(matrix, {matrix.shape()[1], matrix.shape()[0]}, {0, {1, matrix.shape()[1]}});
}

Tensor scaled_rows(const Tensor& matrix, const Tensor& gains) {
  Tensor result(DType::f32, matrix.shape());
  for (int64_t i = 0; i < matrix.size(); ++i)
    result.mutable_data<float>()[i] = matrix.data<float>()[i] * gains.data<float>()[i / matrix.shape()[1]];
  return result;
}

TEST(Deferred, GivesTheSameBytesWholeInPiecesAndInAFile) {
  Random random(1);
  const Tensor x = random.tensor(DType::f32, {701, 333});
  const Tensor gains = random.tensor(DType::f32, {701});
  const Bytes shifted(" " + std::string(bytes_of(x)));
  const Tensor misaligned = tensor_from_bytes(DType::f32, x.shape(), shifted.view().substr(1), shifted.owner());
  const std::pair<Tensor, Tensor> cases[] = {
      {misaligned, x},
      {deferred_cast(deferred_scaling(misaligned, gains), DType::f16), cast(scaled_rows(x, gains), DType::f16)},
      {deferred_transpose(deferred_cast(misaligned, DType::f64)), cast(transposed(x), DType::f64)},
      {deferred_transpose(deferred_transpose(x)), x},
      {deferred_transpose(deferred_transpose(x).reshaped(x.shape())), transposed(transposed(x).reshaped(x.shape()))},
      {deferred_transpose(deferred_scaling(x, gains)), transposed(scaled_rows(x, gains))},
      {deferred_scaling(deferred_transpose(transposed(x)), gains), scaled_rows(x, gains)},
  };

  FileParts parts;
  std::string wanted = "head";
  for (const auto& [deferred, eager] : cases) {
    EXPECT_EQ(deferred.shape(), eager.shape());
    for (const auto& [begin, count] :
         {std::pair<int64_t, int64_t>(999, 2001), {0, 9}, {2503, 11}, {eager.size() - 3, 3}})
      EXPECT_TRUE(bytes_of(elements_of(deferred, begin, count)) == bytes_of(elements_of(eager, begin, count)));
    parts.append("odd");
    parts.append(deferred);
    wanted.append("odd").append(bytes_of(eager));
  }
  const TemporaryFolder folder;
  OutputFile file(folder / "parts");
  file.write("head");
  file.write(std::move(parts));
  file.write("tail");
  file.close();
  EXPECT_TRUE(Bytes::map(folder / "parts").view() == wanted + "tail");
  for (const auto& [deferred, eager] : cases) EXPECT_TRUE(bytes_of(deferred) == bytes_of(eager));
}

TEST(Streaming, LeavesTheBytesOfFilesAndOfTheHeap) {
  const TemporaryFolder folder;
  const std::string contents(1 << 20, 'x');
  write_file(folder / "file", contents);
  for (const Bytes& bytes : {Bytes::map(folder / "file"), Bytes(contents)}) {
    note_streamed(bytes.owner(), size_t{1} << 40);
    EXPECT_TRUE(bytes.view() == contents);
  }
}

TEST(Half, ArraysAreConvertedAsSingleValuesAre) {
  std::vector<uint16_t> patterns(0x7c01);
  std::iota(patterns.begin(), patterns.end(), 0);
  const Tensor wide = cast(tensor_from(DType::f16, {std::ssize(patterns)}, patterns), DType::f32);
  std::vector<float> values;
  for (size_t i = 0; i + 1 < patterns.size(); ++i) {
    const float* pair = wide.data<float>() + i;
    ASSERT_EQ(pair[0], static_cast<float>(std::bit_cast<Half>(patterns[i])));
    const float middle = (pair[0] + pair[1]) / 2;
    values.insert(values.end(), {-pair[0], middle, std::nextafter(middle, 0.0F), std::nextafter(middle, INFINITY)});
  }
  const Tensor narrow = cast(tensor_from(DType::f32, {std::ssize(values)}, values), DType::f16);
  for (size_t i = 0; i < values.size(); ++i)
    ASSERT_EQ(narrow.data<uint16_t>()[i], std::bit_cast<uint16_t>(Half(values[i]))) << values[i];
}

TEST(Json, ReadsEveryKindOfValue) {
  const Json json = Json::parse(R"( {"a": [-9223372036854775808, 1e-5, 5e-324, 18446744073709551615, true, null],
                                     "\u00e9": "é\n\"\\\/\ud83d\ude00", "twice": 1, "twice": 2, "none": {}} )");
  EXPECT_EQ(json["a"][0].integer(), INT64_MIN);
  EXPECT_EQ(json["a"][1].number(), 1e-5);
  EXPECT_EQ(json["a"][2].number(), 5e-324);
  EXPECT_EQ(json["a"][3].number(), 0x1p64);
  EXPECT_TRUE(json["a"][4].boolean());
  EXPECT_TRUE(json["a"][5].is_null());
  EXPECT_EQ(json["é"].string(), "é\n\"\\/😀");
  EXPECT_EQ(json["twice"].integer(), 2);
  EXPECT_EQ(json.members().size(), 4);
  EXPECT_EQ(json_text("é\n\"\\😀\x01\xff"), R"("\u00e9\n\"\\\ud83d\ude00\u0001\ufffd")");

  JsonOutput large;
  for (int i = 0; i < 100; ++i) large[std::to_string(i)] = i;
  const Json many = Json::parse(json_text(large));
  for (int i = 0; i < 100; ++i) EXPECT_EQ(many[std::to_string(i)].integer(), i);
  EXPECT_FALSE(many.find("100") || many.find(""));
}

TEST(Json, RefusesMalformedText) {
  for (const std::string text : {"", "{", "[1,]", "[1 2]", "{\"a\" 1}", "{1: 2}", "01", "1.", "-", "1e999", "nul",
                                 "\"a", "\"\\", "\"\\u12\"", "\"\\ud800\"", "\"\xff\"", "\"\n\"", "1 1"})
    EXPECT_TRUE(fails_with("invalid JSON", [&] { Json::parse(text); })) << text;
  EXPECT_TRUE(fails_with("nested", [] { Json::parse(std::string(100000, '[') + std::string(100000, ']')); }));
}

}  // namespace
}  // namespace transom::testing
