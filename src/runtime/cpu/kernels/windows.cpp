#include "runtime/cpu/kernels/windows.h"

#include <algorithm>

namespace transom::kernels::fast {

Image::Image(View source) : view(std::move(source)) {
  for (int64_t axis = 2; axis < view.rank(); ++axis) sources.push_back(row_major(view.shape[axis]));
}

Windows::Windows(const Image& image, const Window& window, const View& result, float outside)
    : image_(image.view),
      batch_stride_(image.view.strides[0]),
      outside_(image.view.shape[1], outside),
      first_result_(result.offset),
      results_(result.sliced(1, 0, 1).walk()) {
  for (size_t i = 0; i < image.sources.size(); ++i) {
    Axis& axis = axes_[axes_.size() - image.sources.size() + i] = {result.shape[i + 2], window.kernel[i], {}};
    const Ints& sources = image.sources[i];
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      for (int64_t position = 0; position < axis.positions; ++position) {
        const int64_t at = position * window.strides[i] + tap * window.dilations[i] - window.pad_before[i];
        const bool exists = at >= 0 && at < std::ssize(sources) && sources[at] != Image::kNone;
        axis.offsets.push_back(exists ? sources[at] * image.view.strides[i + 2] : kOutside);
      }
    }
  }
}

template <class T>
void Windows::locate_in(const T* image, const T* outside, Extent windows, Extent taps, const T** table) const {
  const auto& [planes, rows, columns] = axes_;
  for (int64_t done = 0, run = 0; done < windows.count; done += run) {
    const int64_t line = (windows.first + done) / columns.positions;
    const int64_t x = (windows.first + done) % columns.positions;
    const int64_t y = line % rows.positions;
    const int64_t z = line / rows.positions % planes.positions;
    const int64_t item = line / rows.positions / planes.positions;
    run = std::min(columns.positions - x, windows.count - done);
    const T** to = table + done;
    for (int64_t tap = taps.first; tap < taps.end();) {
      const int64_t filter_line = tap / columns.taps;
      const int64_t plane = planes.offsets[filter_line / rows.taps * planes.positions + z];
      const int64_t row = rows.offsets[filter_line % rows.taps * rows.positions + y];
      const bool exists = plane != kOutside && row != kOutside;
      const T* const start = exists ? image + (item * batch_stride_ + plane + row) : nullptr;
      for (const int64_t end = std::min((filter_line + 1) * columns.taps, taps.end()); tap < end;
           ++tap, to += windows.count) {
        const int64_t* const offsets = &columns.offsets[(tap - filter_line * columns.taps) * columns.positions + x];
        for (int64_t n = 0; n < run; ++n) to[n] = exists && offsets[n] != kOutside ? start + offsets[n] : outside;
      }
    }
  }
}

template void Windows::locate_in(const float*, const float*, Extent, Extent, const float**) const;
template void Windows::locate_in(const uint8_t*, const uint8_t*, Extent, Extent, const uint8_t**) const;
template void Windows::locate_in(const int16_t*, const int16_t*, Extent, Extent, const int16_t**) const;

void Windows::locate_results(Extent windows, int64_t* starts) const {
  results_.for_each(windows.first, windows.count,
                    [&, first = first_result_](int64_t offset) { *starts++ = first + offset; });
}

Ints tap_offsets(const View& filters) {
  const View taps = filters.axes(3, filters.rank());
  const Walk walk = taps.walk();
  Ints offsets = row_major(taps.size());
  for (int64_t& tap : offsets) tap = walk.offset(tap);
  return offsets;
}

}  // namespace transom::kernels::fast
