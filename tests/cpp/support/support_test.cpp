#include <atomic>
#include <cmath>

#include <zlib.h>

#include "formats/torch/pickle.h"
#include "io/checksum.h"
#include "io/npy.h"
#include "io/output.h"
#include "io/staged_output.h"
#include "io/zip.h"
#include "support/bytes.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/half.h"
#include "testing.h"

namespace transom::testing {
namespace {

namespace fs = std::filesystem;

std::string contents(const fs::path& path) { return std::string(Bytes::map(path).view()); }

TEST(Half, EveryValueSurvivesAndMidpointsRoundToEven) {
  const auto from_bits = [](int bits) { return static_cast<float>(std::bit_cast<Half>(static_cast<uint16_t>(bits))); };
  const auto bits_of = [](float value) { return static_cast<int>(std::bit_cast<uint16_t>(Half(value))); };
  for (int bits = 0; bits < 0x7bff; ++bits) {
    ASSERT_EQ(bits_of(-from_bits(bits)), bits | 0x8000);
    ASSERT_EQ(bits_of((from_bits(bits) + from_bits(bits + 1)) / 2), bits + bits % 2);
  }
  EXPECT_EQ(from_bits(0x3c00), 1);
  EXPECT_EQ(from_bits(bits_of(65519)), 65504);
  EXPECT_EQ(from_bits(bits_of(65520)), INFINITY);
  EXPECT_TRUE(std::isnan(from_bits(bits_of(NAN))));
}

TEST(Text, FromAModelCannotDriveATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\nb\xff\xc2\x9b"), "a\\x1b[2J\\x0ab\\xff\\xc2\\x9b");
  EXPECT_EQ(printable("größe 大"), "größe 大");
  EXPECT_STREQ(Error("one\ntwo\a").what(), "one\ntwo\\x07");
}

TEST(Tensor, RefusesImpossibleSizes) {
  EXPECT_TRUE(fails_with("negative", [] { Tensor(DType::f32, {2, -1}); }));
  EXPECT_TRUE(fails_with("overflows", [] { Tensor(DType::f32, {int64_t{1} << 40, int64_t{1} << 40}); }));
  EXPECT_TRUE(fails_with("larger than this machine", [] { Tensor(DType::f32, {int64_t{1} << 50}); }));
  EXPECT_TRUE(fails_with("needs 8 bytes", [] { tensor_from_bytes(DType::f32, {2}, "abc", nullptr); }));
}

TEST(Paths, FromAModelStayInItsFolder) {
  EXPECT_EQ(path_inside("m", "a/../b"), "m/b");
  for (const auto* path : {"../x", "a/../../x", "/x", ""})
    EXPECT_TRUE(fails_with("leaves", [&] { path_inside("m", path); }));
}

TEST(Npz, RoundTripsAndNoticesDamage) {
  const TemporaryFolder folder;
  const NamedTensors arrays{{"z", Random(0).tensor(DType::c64, {2, 30})}, {"scalar", Random(1).tensor(DType::i16, {})}};
  write_npz(folder / "a.npz", arrays);
  const NamedTensors read = read_arrays(folder / "a.npz");
  ASSERT_EQ(read.size(), 2U);
  for (size_t i = 0; i < read.size(); ++i) {
    EXPECT_EQ(read[i].first, arrays[i].first);
    EXPECT_TRUE(are_close(read[i].second, arrays[i].second, 0));
  }
  std::string bytes = contents(folder / "a.npz");
  EXPECT_TRUE(fails_with("truncated", [&] { ZipReader(Bytes(bytes.substr(0, 400))); }));
  bytes[300] ^= 1;
  EXPECT_TRUE(fails_with("checksum", [&] { ZipReader(Bytes(bytes)).read("z.npy"); }));
}

TEST(Checksum, IsZlibsAtEveryLengthAndAlignment) {
  const Tensor noise = Random(0).tensor(DType::f32, {600'000});
  for (const size_t length : {0, 1, 127, 128, 129, 255, 256, 1000, 1 << 20, (1 << 20) + 1, 2'300'000}) {
    const std::string_view bytes = bytes_of(noise).substr(length % 7, length);
    EXPECT_EQ(checksum_of(bytes), crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), length)) << length;
  }
}

TEST(Pickle, IsOnlyData) {
  using namespace std::string_literals;
  const torch::Pickle pickle(
      Bytes("\x80\x02"
            "cos\nsystem\nX\x02\0\0\0ls\x85R."s));
  EXPECT_EQ(pickle.root()[0].text, "os.system");
  EXPECT_EQ(pickle.root()[1][0].text, "ls");
  for (const auto* damaged : {"", "R.", "t.", "h\x01.", "X\xff\xff\xff\x7f"})
    EXPECT_NE(error_of([&] { torch::Pickle(Bytes(damaged)); }), "");
}

TEST(Storage, ChecksStridesAgainstTheBytes) {
  const Bytes storage(std::string(bytes_of(tensor_of(DType::f32, {6}, {0, 1, 2, 3, 4, 5}))));
  EXPECT_EQ(to_ints(torch::tensor_in_storage(storage, DType::f32, {2, 2}, {1, {1, 3}})), (Ints{1, 4, 2, 5}));
  EXPECT_EQ(torch::tensor_in_storage(storage, DType::f32, {2, 3}, {0, {3, 1}}).data<char>(), storage.view().data());
  EXPECT_TRUE(fails_with("truncated", [&] { torch::tensor_in_storage(storage, DType::f32, {2, 2}, {2, {1, 3}}); }));
}

TEST(StagedOutput, ChangesNothingUntilItIsCommitted) {
  const TemporaryFolder folder;
  const auto write_package = [&](std::string_view text, bool commit) {
    StagedOutput output(folder / "m.mlpackage/");
    fs::create_directory(output.path());
    write_file(output.path() / "Manifest.json", text);
    if (commit) output.commit();
  };
  write_package("first", true);
  write_package("abandoned", false);
  EXPECT_EQ(contents(folder / "m.mlpackage/Manifest.json"), "first");
  write_package("second", true);
  EXPECT_EQ(contents(folder / "m.mlpackage/Manifest.json"), "second");
  EXPECT_EQ(folder.entry_count(), 1);
}

TEST(StagedOutput, NeverReplacesSomeOtherFolder) {
  const TemporaryFolder folder;
  fs::create_directories(folder / "m.mlpackage/photos");
  EXPECT_TRUE(fails_with("is not replaced", [&] { StagedOutput(folder / "m.mlpackage"); }));
}

TEST(StagedOutput, KeepsAModelWithItsDataIfItStopsBetweenTheTwo) {
  const TemporaryFolder folder;
  // Here a model is nothing but the name of its data.
  const auto write_pair = [&](std::string_view data, StagedOutput::Repoint repoint) {
    StagedOutput output(folder / "m.onnx");
    write_file(output.path(), "m.onnx.data");
    write_file(output.path().string() + ".data", data);
    output.commit_with_companion(repoint);
  };
  const auto data_of_model = [&] { return contents(folder / contents(folder / "m.onnx")); };
  const auto repoint = [](const fs::path&, std::string_view name, const fs::path& copy) { write_file(copy, name); };
  const auto repoint_and_lose_model = [](const fs::path& staged, std::string_view name, const fs::path& copy) {
    write_file(copy, name);
    fs::remove(staged);
  };
  write_pair("first", repoint);
  EXPECT_TRUE(fails_with("cannot write", [&] { write_pair("second", repoint_and_lose_model); }));
  EXPECT_NE(contents(folder / "m.onnx"), "m.onnx.data");
  EXPECT_EQ(data_of_model(), "second");
  write_pair("third", repoint);
  EXPECT_EQ(data_of_model(), "third");
  EXPECT_EQ(folder.entry_count(), 2);
}

TEST(StagedOutput, PutsBackAPackageThatAKilledProcessHadMovedAside) {
  const TemporaryFolder folder;
  fs::create_directories(folder / ".transom-killed/old/m.mlpackage");
  write_file(folder / ".transom-killed/old/m.mlpackage/Manifest.json", "old");
  write_file(folder / ".transom-killed/claim", "");
  const StagedOutput in_use(folder / "a.onnx");
  const StagedOutput another(folder / "b.onnx");
  EXPECT_EQ(contents(folder / "m.mlpackage/Manifest.json"), "old");
  EXPECT_FALSE(fs::exists(folder / ".transom-killed"));
  EXPECT_TRUE(fs::exists(in_use.path().parent_path()));
}

}  // namespace
}  // namespace transom::testing
