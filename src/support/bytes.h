#pragma once

#include <bit>
#include <cstring>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace transom {

static_assert(std::endian::native == std::endian::little, "model files are little-endian and are used in place");

/// Read-only bytes together with whatever keeps them alive. Every access is checked against their length.
class Bytes {
 public:
  Bytes() = default;
  explicit Bytes(std::string contents);
  Bytes(std::string_view view, std::shared_ptr<const void> owner) : view_(view), owner_(std::move(owner)) {}
  /// Maps a file into memory, or copies it if it is small.
  static Bytes map(const std::filesystem::path& path);
  /// Whether these are of a mapped file that has been overwritten in place. Nothing made from them can be trusted then.
  bool has_changed() const;

  std::string_view view() const { return view_; }
  size_t size() const { return view_.size(); }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  Bytes slice(uint64_t offset, uint64_t length) const;

  template <class T>
  T load(uint64_t offset) const {
    T value;
    std::memcpy(&value, checked_view(offset, sizeof(T)).data(), sizeof(T));
    return value;
  }

 private:
  std::string_view checked_view(uint64_t offset, uint64_t length) const;

  std::string_view view_;
  std::shared_ptr<const void> owner_;
};

/// Says that some bytes of `owner` were read in passing. If it is a mapped file, its pages are given back every few
/// megabytes, so that a pass over the file takes little memory. They come back by themselves if they are read again.
void note_streamed(const std::shared_ptr<const void>& owner, size_t byte_count);

template <class T>
void append_bytes(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

/// `folder / relative`, where `relative` comes from a model file and so may not lead out of the folder.
std::filesystem::path path_inside(const std::filesystem::path& folder, std::string_view relative);

}  // namespace transom
