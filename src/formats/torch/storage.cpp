#include "formats/torch/storage.h"

#include "io/foreign_files.h"
#include "support/checked.h"
#include "support/limits.h"

namespace transom::torch {

namespace {

bool is_contiguous(const Ints& shape, const Ints& strides) {
  const Ints dense = contiguous_strides(shape);
  for (size_t axis = 0; axis < std::min(shape.size(), strides.size()); ++axis) {
    if (shape[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

Folder files_of(const ZipReader& zip) {
  const std::optional<std::string> top = top_folder(zip);
  check(top.has_value(), "the zip archive holds no PyTorch program; {}", kHowToExport);
  return Folder(zip).beside(*top + "version");
}

}  // namespace

bool marks_archive(std::string_view file_name) {
  return file_name == "archive_format" || file_name == "serialized_exported_program.json" || file_name == "data.pkl" ||
         file_name == "constants.pkl";
}

std::optional<std::string> top_folder(const ZipReader& zip) {
  if (const auto marked = zip.folder_holding(&marks_archive)) return marked;
  constexpr std::string_view kProgram = "models/model.json";
  for (const std::string& name : zip.names()) {
    if (name.ends_with(kProgram)) return name.substr(0, name.size() - kProgram.size());
  }
  return std::nullopt;
}

Archive::Archive(const Bytes& bytes)
    : files_(files_of(ZipReader(bytes))), most_copied_(limits::most_inflated(bytes.size())) {
  check(!contains("byteorder") || read("byteorder").view() == "little",
        "big-endian archives are not supported; load and save it on a little-endian machine");
}

Tensor Archive::read_tensor(std::string_view name, DType dtype, const Ints& shape, const Layout& layout) const {
  const int64_t bytes = checked_mul(element_count(shape), static_cast<int64_t>(byte_width(dtype)));
  if (!is_contiguous(shape, layout.strides)) copied_ += bytes;
  check(copied_ <= most_copied_,
        "with its sizes [{}] and strides [{}], the weights would be larger than the limit of {} bytes; if they are "
        "right, export "
        "the model with contiguous weights",
        join(shape), join(layout.strides), most_copied_);
  return tensor_in_storage(read(name), dtype, shape, layout);
}

Tensor tensor_in_storage(const Bytes& storage, DType dtype, const Ints& shape, const Layout& layout) {
  check(layout.strides.size() == shape.size(), "it has {} sizes and {} strides", shape.size(), layout.strides.size());
  if (element_count(shape) == 0) return {dtype, shape};
  check(storage.size() > 0,
        "its data is missing: the storage is empty, as when a model is exported with fake or meta tensors; export it "
        "with real weights");

  check(layout.offset >= 0, "it has a negative offset");
  int64_t extent = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    check(layout.strides[axis] >= 0, "it has a negative stride");
    extent = checked_add(extent, checked_mul(shape[axis] - 1, layout.strides[axis]));
  }
  const auto width = static_cast<int64_t>(byte_width(dtype));
  const Bytes used = weights_in(storage, "its storage", checked_mul(layout.offset, width), checked_mul(extent, width));
  const Tensor flat = tensor_from_bytes(dtype, {extent}, used.view(), used.owner());
  return is_contiguous(shape, layout.strides) ? flat.reshaped(shape) : gather_strided(flat, shape, {0, layout.strides});
}

}  // namespace transom::torch
