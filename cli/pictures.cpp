#include "pictures.h"

#include <cstdlib>

#include "base/limits.h"

// The decoder would inflate whatever a PNG holds, however few pixels it states.
#define STBI_MALLOC(size) std::malloc(size)
#define STBI_REALLOC(memory, size) ((size) > transom::limits::kInflatedBytes ? nullptr : std::realloc(memory, size))
#define STBI_FREE(memory) std::free(memory)
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_NO_STDIO
#include <stb_image.h>
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#include <stb_image_write.h>

#include "base/error.h"
#include "base/output.h"
#include "base/strided.h"
#include "picture_files.h"

namespace transom::cli {

namespace {

/// Exif's orientations 2 to 4 mirror the picture, and 5 to 8 also swap its axes.
Tensor upright(const Tensor& stored, int orientation) {
  constexpr std::pair<bool, bool> kReversed[] = {{false, false}, {false, true}, {true, true}, {true, false}};
  Ints shape = stored.shape();
  Layout layout = Layout::contiguous(shape);
  if (orientation > 4) {
    std::swap(shape[0], shape[1]);
    std::swap(layout.strides[0], layout.strides[1]);
  }
  const auto reverse = [&](int axis) {
    layout.offset += (shape[axis] - 1) * layout.strides[axis];
    layout.strides[axis] *= -1;
  };
  const auto [rows, columns] = kReversed[(orientation - 1) % 4];
  if (rows) reverse(0);
  if (columns) reverse(1);
  return gather_strided(stored, shape, layout);
}

}  // namespace

Tensor read_picture(const Bytes& file) {
  check(file.size() <= std::numeric_limits<int>::max(), "the picture is too large; scale it down");
  const int orientation = check_picture(file);
  const auto* bytes = reinterpret_cast<const stbi_uc*>(file.view().data());
  const auto length = static_cast<int>(file.size());
  int width = 0;
  int height = 0;
  int channels = 0;
  stbi_info_from_memory(bytes, length, &width, &height, &channels);
  check(int64_t{width} * height <= limits::kPixels,
        "the picture of {} x {} has more pixels than the limit of {}; scale it down", width, height, limits::kPixels);
  const std::shared_ptr<stbi_uc> pixels(stbi_load_from_memory(bytes, length, &width, &height, &channels, 0),
                                        stbi_image_free);
  if (pixels == nullptr)
    fail("the picture cannot be read ({}); save it again as a plain PNG or JPEG",
         stbi_failure_reason() != nullptr ? stbi_failure_reason() : "damaged");
  const Tensor stored(DType::u8, {height, width, channels}, pixels.get(), pixels);
  return orientation == 1 ? stored : upright(stored, orientation);
}

void write_png(const std::filesystem::path& path, const Tensor& picture) {
  check(picture.size() > 0 && picture.size() < (1 << 30), "a picture of {} bytes cannot be written", picture.size());
  std::string encoded;
  const auto append = [](void* out, void* data, int size) {
    static_cast<std::string*>(out)->append(static_cast<const char*>(data), size);
  };
  const auto size = [&](int axis) { return static_cast<int>(picture.shape()[axis]); };
  check(stbi_write_png_to_func(append, &encoded, size(1), size(0), size(2), picture.data(), 0) != 0, "out of memory");
  write_file(path, encoded);
}

}  // namespace transom::cli
