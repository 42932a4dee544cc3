#include "pictures.h"

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_NO_STDIO
#define STBI_MAX_DIMENSIONS (1 << 14)
#include <stb_image.h>
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#include <stb_image_write.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/output.h"

namespace transom::cli {

bool is_picture_file(const std::filesystem::path& path) {
  if (!std::filesystem::is_regular_file(path)) return false;
  const Bytes file = Bytes::map(path);
  return file.view().starts_with("\x89PNG") || file.view().starts_with("\xff\xd8\xff");
}

Tensor read_picture(const std::filesystem::path& path) {
  const Bytes file = Bytes::map(path);
  check(file.size() <= std::numeric_limits<int>::max(), "{}: the picture is too large", path.string());
  int width = 0;
  int height = 0;
  int channels = 0;
  const auto* bytes = reinterpret_cast<const stbi_uc*>(file.view().data());
  const std::shared_ptr<stbi_uc> pixels(
      stbi_load_from_memory(bytes, static_cast<int>(file.size()), &width, &height, &channels, 0), stbi_image_free);
  if (pixels == nullptr)
    fail("{}: the picture cannot be read ({})", path.string(),
         stbi_failure_reason() != nullptr ? stbi_failure_reason() : "damaged");
  return {DType::u8, {height, width, channels}, pixels.get(), pixels};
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
