#include <algorithm>
#include <cstdlib>

#include <spng.h>

#include "io/foreign_files.h"
#include "io/output.h"
#include "pictures/decoded.h"
#include "pictures/files.h"
#include "support/error.h"
#include "support/limits.h"
#include "tensor/tensor.h"

namespace transom {
namespace {

using Context = std::unique_ptr<spng_ctx, void (*)(spng_ctx*)>;

void expect_decoded(int status) {
  check(status != SPNG_IO_EOF, "the picture is truncated; {}", kFetchAgain);
  check(status != SPNG_ECHUNK_CRC && status != SPNG_EIDAT_STREAM,
        "its data or a checksum is wrong, so the picture is damaged; {}", kFetchAgain);
  check(status == 0, "the picture cannot be read ({}); save it again as a plain PNG or JPEG", spng_strerror(status));
}

/// The channels that the file has, of red, green, blue and alpha.
Ints stored_channels(const spng_ihdr& header, bool has_transparent_color) {
  const bool is_gray =
      header.color_type == SPNG_COLOR_TYPE_GRAYSCALE || header.color_type == SPNG_COLOR_TYPE_GRAYSCALE_ALPHA;
  const bool has_alpha = header.color_type == SPNG_COLOR_TYPE_GRAYSCALE_ALPHA ||
                         header.color_type == SPNG_COLOR_TYPE_TRUECOLOR_ALPHA || has_transparent_color;
  Ints channels = is_gray ? Ints{0} : Ints{0, 1, 2};
  if (has_alpha) channels.push_back(3);
  return channels;
}

}  // namespace

DecodedPicture decode_png(const Bytes& file) {
  const Context context(spng_ctx_new(0), spng_ctx_free);
  expect_decoded(spng_set_png_buffer(context.get(), file.view().data(), file.size()));
  expect_decoded(spng_set_chunk_limits(context.get(), limits::kPictureMetadataBytes, limits::kPictureMetadataBytes));
  spng_ihdr header{};
  expect_decoded(spng_get_ihdr(context.get(), &header));
  expect_modest_size(header.width, header.height);

  // This is the one format to which the library brings every kind of PNG.
  constexpr int64_t kRgba = 4;
  Tensor rgba(DType::u8, {header.height, header.width, kRgba});
  expect_decoded(
      spng_decode_image(context.get(), rgba.mutable_data(), rgba.byte_size(), SPNG_FMT_RGBA8, SPNG_DECODE_TRNS));
  expect_decoded(spng_decode_chunks(context.get()));

  spng_trns transparency{};
  const Ints channels = stored_channels(header, spng_get_trns(context.get(), &transparency) == 0);
  DecodedPicture picture{Tensor(DType::u8, {header.height, header.width, std::ssize(channels)})};
  std::byte* next = picture.pixels.mutable_data();
  for (int64_t first = 0; first < rgba.size(); first += kRgba) {
    for (const int64_t channel : channels) *next++ = rgba.data()[first + channel];
  }
  if (spng_exif exif{}; spng_get_exif(context.get(), &exif) == 0)
    picture.exif = std::string(kExifMark).append(exif.data, exif.length);
  return picture;
}

void write_png(const std::filesystem::path& path, const Tensor& picture) {
  const auto expect_encoded = [](int status) {
    check(status == 0, "the picture cannot be written: {}", spng_strerror(status));
  };
  const Ints& shape = picture.shape();
  const Context context(spng_ctx_new(SPNG_CTX_ENCODER), spng_ctx_free);
  spng_ihdr header{
      .width = static_cast<uint32_t>(shape[1]),
      .height = static_cast<uint32_t>(shape[0]),
      .bit_depth = 8,
      .color_type = static_cast<uint8_t>(shape[2] == 1 ? SPNG_COLOR_TYPE_GRAYSCALE : SPNG_COLOR_TYPE_TRUECOLOR)};
  expect_encoded(spng_set_option(context.get(), SPNG_ENCODE_TO_BUFFER, 1));
  expect_encoded(spng_set_ihdr(context.get(), &header));
  expect_encoded(
      spng_encode_image(context.get(), picture.data(), picture.byte_size(), SPNG_FMT_PNG, SPNG_ENCODE_FINALIZE));
  size_t size = 0;
  int status = 0;
  const std::unique_ptr<void, void (*)(void*)> encoded(spng_get_png_buffer(context.get(), &size, &status), std::free);
  expect_encoded(status);
  write_file(path, {static_cast<const char*>(encoded.get()), size});
}

}  // namespace transom
