#include "io/npy.h"

#include <algorithm>

#include "io/foreign_files.h"
#include "io/zip.h"
#include "support/error.h"
#include "support/limits.h"
#include "support/scanner.h"
#include "support/text.h"
#include "tensor/cast.h"
#include "tensor/strided.h"

namespace transom {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr std::pair<std::string_view, DType> kCodes[] = {
    {"b1", DType::boolean}, {"u1", DType::u8},  {"i1", DType::i8},  {"i2", DType::i16}, {"i4", DType::i32},
    {"i8", DType::i64},     {"f2", DType::f16}, {"f4", DType::f32}, {"f8", DType::f64}, {"c8", DType::c64},
    {"c16", DType::c128},   {"u2", DType::u16}, {"u4", DType::u32}, {"u8", DType::u64},
};

struct Header {
  std::string_view type;
  bool fortran_order = false;
  Ints shape;
};

Header parse_header(std::string_view text) {
  Header header;
  Scanner in(text);
  in.expect("{");
  in.list_until("}", [&] {
    const std::string_view key = in.quoted();
    in.expect(":");
    if (key == "descr") {
      check(!in.accept("["), "structured arrays are not supported; save an array of numbers");
      header.type = in.quoted();
    } else if (key == "fortran_order") {
      header.fortran_order = in.identifier() == "True";
    } else {
      in.expect("(");
      in.list_until(")", [&] {
        check(std::ssize(header.shape) < limits::kRank, "the array has more axes than the limit of rank {}",
              limits::kRank);
        header.shape.push_back(in.integer());
        in.accept("L");  // As Python 2 wrote them.
      });
    }
  });
  return header;
}

DType dtype_of(std::string_view type) {
  for (const auto& [code, dtype] : kCodes) {
    if (type.size() > 1 && type.substr(1) == code) return dtype;
  }
  fail("arrays of type \"{}\" are not supported; save an array of numbers or bools", type);
}

Tensor byte_swapped(const Tensor& x) {
  Tensor swapped(x.dtype(), x.shape());
  const size_t width = byte_width(real_dtype(x.dtype()));
  for (size_t at = 0; at < x.byte_size(); at += width) {
    std::reverse_copy(x.data() + at, x.data() + at + width, swapped.mutable_data() + at);
  }
  return swapped;
}

}  // namespace

Tensor parse_npy(const Bytes& bytes) {
  expect_downloaded(bytes);
  check(bytes.view().starts_with(kMagic), "not a NumPy .npy or .npz file, and not a PNG or JPEG picture");
  const bool short_length = bytes.load<uint8_t>(6) == 1;
  const uint64_t start = short_length ? 10 : 12;
  const Bytes text = bytes.slice(start, short_length ? bytes.load<uint16_t>(8) : bytes.load<uint32_t>(8));
  const Header header = parse_header(text.view());

  Tensor tensor =
      tensor_from_bytes(dtype_of(header.type), header.shape, bytes.view().substr(start + text.size()), bytes.owner());
  if (header.type[0] == '>') tensor = byte_swapped(tensor);
  if (!header.fortran_order) return tensor;
  Ints strides = contiguous_strides(Ints(header.shape.rbegin(), header.shape.rend()));
  std::ranges::reverse(strides);
  return gather_strided(tensor, header.shape, {0, strides});
}

std::string format_npy(const Tensor& tensor) {
  const Tensor stored = tensor.dtype() == DType::bf16 ? cast(tensor, DType::f32) : tensor;
  const auto* code = std::ranges::find(kCodes, stored.dtype(), &std::pair<std::string_view, DType>::second);
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}", code->first,
                                   join(stored.shape()), stored.rank() == 1 ? "," : "");
  header.append(63 - (header.size() + 10) % 64, ' ').push_back('\n');

  std::string file(kMagic);
  append_bytes(file, uint16_t{1});
  append_bytes(file, static_cast<uint16_t>(header.size()));
  file.append(header).append(bytes_of(stored));
  return file;
}

NamedTensors read_arrays(const std::filesystem::path& path) {
  const Bytes bytes = Bytes::map(path);
  const auto read = [&]() -> NamedTensors {
    if (!ZipReader::looks_like_zip(bytes)) return {{"", parse_npy(bytes)}};
    const ZipReader archive(bytes);
    NamedTensors arrays;
    for (const std::string& name : archive.names()) {
      arrays.emplace_back(name.ends_with(".npy") ? name.substr(0, name.size() - 4) : name,
                          with_context([&] { return name; }, [&] { return parse_npy(archive.read(name)); }));
    }
    return arrays;
  };
  return with_context([&] { return path.string(); }, read);
}

void write_npz(const std::filesystem::path& path, const NamedTensors& arrays) {
  ZipWriter archive(path);
  for (const auto& [name, tensor] : arrays) archive.add(name + ".npy", format_npy(tensor));
  archive.close();
}

}  // namespace transom
