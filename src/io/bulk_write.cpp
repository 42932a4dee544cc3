#include "io/bulk_write.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <utility>

#include <fcntl.h>
#include <sys/uio.h>

#include "support/bytes.h"
#include "support/checked.h"
#include "support/parallel.h"
#include "tensor/deferred.h"

namespace transom {
namespace {

/// Writes start and end at multiples of this, which lets the kernel cache the file in large pages.
constexpr int64_t kWindow = 1 << 19;
/// The least limit that systems have on the buffers of one write.
constexpr size_t kMostBuffers = 1024;

int write_all(int descriptor, std::span<iovec> buffers, uint64_t position) {
  while (!buffers.empty()) {
    const auto count = static_cast<int>(std::min(buffers.size(), kMostBuffers));
    const ssize_t written = pwritev(descriptor, buffers.data(), count, static_cast<off_t>(position));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return written < 0 ? errno : ENOSPC;
    position += written;
    for (auto left = static_cast<size_t>(written); left > 0;) {
      iovec& first = buffers.front();
      const size_t done = std::min(left, first.iov_len);
      first = {static_cast<char*>(first.iov_base) + done, first.iov_len - done};
      left -= done;
      if (first.iov_len == 0) buffers = buffers.subspan(1);
    }
  }
  return 0;
}

}  // namespace

void FileParts::append(const Tensor& tensor) {
  if (tensor.byte_size() < kSmallestDeferredBytes) return append(bytes_of(tensor));
  close_loose();
  parts_.push_back({parts_size_, tensor});
  parts_size_ += tensor.byte_size();
}

void FileParts::close_loose() {
  if (loose_.empty()) return;
  const Bytes bytes(std::exchange(loose_, {}));
  parts_.push_back({parts_size_, Tensor(DType::u8, {std::ssize(bytes)}, bytes.view().data(), bytes.owner())});
  parts_size_ += bytes.size();
}

std::vector<FileParts::Part>::const_iterator FileParts::part_at(uint64_t offset) const {
  return std::ranges::upper_bound(parts_, offset, {}, &Part::offset) - 1;
}

int FileParts::write_range(int descriptor, uint64_t position, uint64_t begin, uint64_t end) const {
  Tensors pieces;
  std::vector<iovec> buffers;
  for (auto part = part_at(begin); part != parts_.end() && part->offset < end; ++part) {
    const auto from = static_cast<int64_t>(std::max(begin, part->offset) - part->offset);
    const auto to = static_cast<int64_t>(std::min<uint64_t>(end - part->offset, part->contents.byte_size()));
    // A range may start or end inside an element.
    const auto width = static_cast<int64_t>(byte_width(part->contents.dtype()));
    pieces.push_back(elements_of(part->contents, from / width, ceil_div(to, width) - from / width));
    buffers.push_back({pieces.back().mutable_data() + from % width, static_cast<size_t>(to - from)});
  }
  return write_all(descriptor, buffers, position + begin);
}

int FileParts::write(int descriptor, uint64_t position) && {
  close_loose();
#ifdef __linux__
  // Only for speed: the writes then have no blocks to reserve. If there is no room, they say so.
  if (size() >= kWindow) fallocate(descriptor, 0, static_cast<off_t>(position), static_cast<off_t>(size()));
#endif
  std::vector<uint64_t> cuts{0};
  while (cuts.back() < size()) {
    const Tensor& contents = part_at(cuts.back())->contents;
    const int64_t grain = grain_of(contents) * static_cast<int64_t>(byte_width(contents.dtype()));
    const uint64_t end = ceil_div(static_cast<int64_t>(position + cuts.back()) + grain, kWindow) * kWindow;
    cuts.push_back(std::min(end - position, size()));
  }
  // The ranges are taken in order, so that all threads work on the same pages of the source.
  std::atomic<size_t> next = 1;
  std::atomic<int> failure = 0;
  parallel_for(std::min<int64_t>(std::ssize(cuts) - 1, thread_count()), kWindow, [&](int64_t, int64_t) {
    for (size_t i = next++; i < cuts.size() && failure == 0; i = next++) {
      if (const int cause = write_range(descriptor, position, cuts[i - 1], cuts[i])) failure = cause;
    }
  });
  return failure;
}

}  // namespace transom
