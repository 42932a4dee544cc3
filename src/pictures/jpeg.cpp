// libjpeg reports an error by calling a function that must not return, and a damaged file only by warnings, after which
// it makes pixels up. Here both jump back to `Decoder::run`, where they become an `Error`.

#include <csetjmp>
#include <cstdio>

// jerror.h needs jpeglib.h, which needs the headers above.
#include <jerror.h>
#include <jpeglib.h>

#include "io/foreign_files.h"
#include "pictures/decoded.h"
#include "support/error.h"
#include "support/function_ref.h"
#include "support/limits.h"

namespace transom {
namespace {

class Decoder {
 public:
  Decoder() {
    state.err = jpeg_std_error(&errors_);
    errors_.error_exit = stop;
    errors_.emit_message = on_message;
    state.client_data = this;
    run([&] { jpeg_create_decompress(&state); });
    progress_.progress_monitor = limit_scans;
    state.progress = &progress_;
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&state); }

  /// `calls` may hold nothing that has a destructor.
  void run(FunctionRef<void()> calls) {
    if (setjmp(escape_) == 0) return calls();  // NOLINT(cert-err52-cpp, modernize-avoid-setjmp-longjmp)
    check(state.input_scan_number <= limits::kJpegScans, "the picture has more scans than the limit of {}",
          limits::kJpegScans);
    check(errors_.msg_code != JWRN_JPEG_EOF, "the picture is truncated; {}", kFetchAgain);
    char cause[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&state), cause);
    fail("the picture cannot be read ({}); save it again as a plain PNG or JPEG", std::string_view(cause));
  }

  jpeg_decompress_struct state{};

 private:
  static Decoder& of(j_common_ptr common) { return *static_cast<Decoder*>(common->client_data); }

  [[noreturn]] static void stop(j_common_ptr common) {
    std::longjmp(of(common).escape_, 1);  // NOLINT(cert-err52-cpp, modernize-avoid-setjmp-longjmp)
  }

  /// Cameras leave filler between segments, and get some fields of their headers wrong. No pixel is lost by those.
  static void on_message(j_common_ptr common, int level) {
    const int code = common->err->msg_code;
    const bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !is_harmless) stop(common);
  }

  static void limit_scans(j_common_ptr common) {
    if (of(common).state.input_scan_number > limits::kJpegScans) stop(common);
  }

  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
};

/// A JPEG holds its four inks inverted, as Photoshop does.
Tensor without_inks(const Tensor& inks) {
  Tensor colors(DType::u8, {inks.shape()[0], inks.shape()[1], 3});
  const auto* ink = inks.data<uint8_t>();
  for (int64_t i = 0; i < colors.size(); ++i) {
    const uint8_t* pixel = ink + i / 3 * 4;
    colors.mutable_data<uint8_t>()[i] = static_cast<uint8_t>((pixel[i % 3] * pixel[3] + 127) / 255);
  }
  return colors;
}

}  // namespace

DecodedPicture decode_jpeg(const Bytes& file) {
  constexpr int kExifSegment = JPEG_APP0 + 1;
  Decoder decoder;
  jpeg_decompress_struct& state = decoder.state;
  decoder.run([&] {
    jpeg_mem_src(&state, reinterpret_cast<const unsigned char*>(file.view().data()), file.size());
    jpeg_save_markers(&state, kExifSegment, 0xffff);
    jpeg_read_header(&state, TRUE);
    jpeg_calc_output_dimensions(&state);
  });
  expect_modest_size(state.output_width, state.output_height);

  DecodedPicture picture{Tensor(DType::u8, {state.output_height, state.output_width, state.output_components})};
  for (jpeg_saved_marker_ptr segment = state.marker_list; segment != nullptr; segment = segment->next) {
    const std::string_view data(reinterpret_cast<const char*>(segment->data), segment->data_length);
    if (picture.exif.empty() && data.starts_with(kExifMark)) picture.exif = data;
  }
  auto* pixels = picture.pixels.mutable_data<uint8_t>();
  decoder.run([&] {
    jpeg_start_decompress(&state);
    while (state.output_scanline < state.output_height) {
      JSAMPROW row = pixels + size_t{state.output_scanline} * state.output_width * state.output_components;
      jpeg_read_scanlines(&state, &row, 1);
    }
    jpeg_finish_decompress(&state);
  });
  if (state.output_components == 4) picture.pixels = without_inks(picture.pixels);
  return picture;
}

}  // namespace transom
