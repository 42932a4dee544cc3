#include "pictures/files.h"

#include <libexif/exif-data.h>

#include "pictures/decoded.h"
#include "support/error.h"
#include "support/limits.h"
#include "tensor/strided.h"

namespace transom {
namespace {

constexpr std::string_view kPngMark = "\x89PNG";
constexpr std::string_view kJpegMark = "\xff\xd8\xff";
constexpr int kUpright = 1;

/// From 1 to 8. Editors leave broken Exif behind, and viewers then show the picture as it is stored.
int orientation_in(std::string_view exif) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()), exif.size()), exif_data_unref);
  const ExifEntry* entry = data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < 2) return kUpright;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  const bool is_long = entry->format == EXIF_FORMAT_LONG && entry->size >= 4;
  const uint32_t value = is_long ? exif_get_long(entry->data, order) : exif_get_short(entry->data, order);
  return value >= 1 && value <= 8 ? static_cast<int>(value) : kUpright;
}

/// Exif's orientations 2 to 4 mirror the picture, and 5 to 8 also swap its axes.
Tensor upright(const Tensor& stored, int orientation) {
  if (orientation == kUpright) return stored;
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

void expect_modest_size(int64_t width, int64_t height) {
  check(width * height <= limits::kPixels, "the picture of {} x {} has more pixels than the limit of {}; scale it down",
        width, height, limits::kPixels);
}

bool is_picture_file(const Bytes& file) {
  return file.view().starts_with(kPngMark) || file.view().starts_with(kJpegMark);
}

Tensor read_picture(const Bytes& file) {
  const DecodedPicture picture = file.view().starts_with(kPngMark) ? decode_png(file) : decode_jpeg(file);
  return upright(picture.pixels, picture.exif.empty() ? kUpright : orientation_in(picture.exif));
}

}  // namespace transom
