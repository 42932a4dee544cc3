#include "formats/torch/storage.h"

#include "base/checked.h"

namespace transom::torch {

Archive::Archive(Bytes bytes) : zip_(std::move(bytes)) {
  check(!zip_.names().empty(), "the zip archive is empty");
  const std::string& first = zip_.names()[0];
  if (!zip_.contains("version") && !zip_.contains("archive_format")) folder_ = first.substr(0, first.find('/') + 1);
  check(!contains("byteorder") || read("byteorder").view() == "little", "big-endian archives are not supported");
}

std::vector<std::string> Archive::names() const {
  std::vector<std::string> names;
  for (const std::string& name : zip_.names()) {
    if (name.starts_with(folder_)) names.push_back(name.substr(folder_.size()));
  }
  return names;
}

Tensor tensor_in_storage(const Bytes& storage, DType dtype, const Ints& shape, const Layout& layout) {
  check(layout.strides.size() == shape.size(), "it has {} sizes and {} strides", shape.size(), layout.strides.size());
  if (element_count(shape) == 0) return {dtype, shape};
  check(storage.size() > 0, "it has no data; the model was probably exported with fake or meta tensors");

  const Ints dense = contiguous_strides(shape);
  bool contiguous = true;
  int64_t extent = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    check(layout.strides[axis] >= 0, "it has a negative stride");
    extent = checked_add(extent, checked_mul(shape[axis] - 1, layout.strides[axis]));
    contiguous = contiguous && (shape[axis] == 1 || layout.strides[axis] == dense[axis]);
  }
  const auto width = static_cast<int64_t>(byte_width(dtype));
  const Bytes used = storage.slice(checked_mul(layout.offset, width), checked_mul(extent, width));
  const Tensor flat = tensor_from_bytes(dtype, {extent}, used.view(), used.owner());
  return contiguous ? flat.reshaped(shape) : gather_strided(flat, shape, {0, layout.strides});
}

}  // namespace transom::torch
