#include "io/foreign_files.h"

#include <algorithm>
#include <cctype>

#include <utf8.h>

#include "support/error.h"

namespace transom {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kUnpack = "unpack it first";
constexpr std::string_view kToOnnx = "export the model that it was made from to ONNX";
constexpr std::string_view kToPng = "give the model first, and pictures as PNG or JPEG";

struct Kind {
  size_t offset;
  std::string_view mark;
  std::string_view description;
  std::string_view cure;
};

constexpr std::string_view kPickle = "a Python pickle, as from torch.save, with weights or a module but no graph";

constexpr Kind kKinds[] = {
    {4, "\0\0\0\0{"sv, "a safetensors file, with weights but no graph", kHowToExport},
    {0, "\x80\x02", kPickle, kHowToExport},
    {0, "\x80\x03", kPickle, kHowToExport},
    {0, "\x80\x04", kPickle, kHowToExport},
    {0, "\x80\x05", kPickle, kHowToExport},
    {0, "GGUF", "a GGUF file, with weights but no graph", kToOnnx},
    {0, "\x89HDF", "an HDF5 file, as from Keras", kToOnnx},
    {4, "TFL3", "a TensorFlow Lite model", kToOnnx},
    {4, "ORTM", "a model in ONNX Runtime's own format", "use the .onnx file that it was made from"},
    {4, "ET12", "an ExecuTorch program", "use the .pt2 file that it was made from"},
    {0, "\x1f\x8b\x08", "a gzip archive", kUnpack},
    {0, "BZh", "a bzip2 archive", kUnpack},
    {1, "7zXZ", "an xz archive", kUnpack},
    {0, "\x28\xb5\x2f\xfd", "a Zstandard archive", kUnpack},
    {0, "7z\xbc\xaf", "a 7-Zip archive", kUnpack},
    {0, "Rar!", "a RAR archive", kUnpack},
    {257, "ustar", "a tar archive", kUnpack},
    {0, "\x93NUMPY", "a NumPy array", "give the model first, and arrays as its inputs"},
    {0, "\x89PNG", "a picture", kToPng},
    {0, "\xff\xd8\xff", "a picture", kToPng},
};

}  // namespace

bool is_web_page(std::string_view text) {
  std::string start(trim(without_byte_order_mark(text.substr(0, 512))));
  for (char& c : start) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  constexpr std::string_view kOpenings[] = {"<!doctype", "<html", "<head", "<body", "<?xml", "<!-- "};
  return std::ranges::any_of(kOpenings, [&](std::string_view opening) { return start.starts_with(opening); });
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

bool is_text(std::string_view bytes) {
  return bytes.find('\0') == std::string_view::npos && utf8::is_valid(bytes.begin(), bytes.end());
}

void expect_downloaded(const Bytes& file) {
  check(file.size() > 0, "the file is empty; {}", kFetchAgain);
  check(!file.view().starts_with("version https://git-lfs"),
        "this is a Git LFS pointer and not the file itself; run `git lfs pull`");
  check(!is_web_page(file.view()),
        "this is a web page (HTML) and not a model or its data; download it again from a direct link, logged in if "
        "need be");
}

std::string describe_foreign(const Bytes& file) {
  const std::string_view bytes = file.view();
  for (const auto& [offset, mark, description, cure] : kKinds) {
    if (bytes.substr(std::min(offset, bytes.size())).starts_with(mark))
      return fmt::format("this is {}; {}", description, cure);
  }
  const std::string_view start = bytes.substr(0, 4096);
  if (start.find_first_not_of('\0') == std::string_view::npos)
    return fmt::format("the file starts with nothing but zeros, as an unfinished download does; {}", kFetchAgain);
  const auto is_plain = [](unsigned char c) { return (c >= ' ' && c < 0x7f) || std::isspace(c) != 0; };
  if (!std::ranges::all_of(start, is_plain)) return {};
  const std::string_view line = trim(start).substr(0, std::min<size_t>(trim(start).find_first_of("\r\n"), 60));
  return fmt::format("this is text that starts with \"{}\", and not a model; check the path or the download", line);
}

Bytes weights_in(const Bytes& file, std::string_view name, uint64_t offset, uint64_t length) {
  const auto read = [&] {
    if (length > 0) expect_downloaded(file);
    check(offset <= file.size() && length <= file.size() - offset,
          "the file is truncated, or belongs to another model: it has {} bytes, too short for {} at offset {}; {}",
          file.size(), length, offset, kFetchAgain);
    return file.slice(offset, length);
  };
  return with_context([&] { return name; }, read);
}

}  // namespace transom
