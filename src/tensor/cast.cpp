#include "tensor/cast.h"

#include <complex>
#include <limits>

#include "support/error.h"
#include "support/parallel.h"
#include "tensor/half.h"

namespace transom {
namespace {

/// A bool in memory. Files can hold any byte there, which reading a real `bool` would not survive.
struct Flag {
  uint8_t byte;
};

template <class T>
constexpr bool kIsComplex = std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;
template <class T>
constexpr bool kIsShortFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<From, Flag>) {
    return convert<To>(value.byte != 0 ? 1 : 0);
  } else if constexpr (kIsShortFloat<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Flag>) {
    return Flag{static_cast<uint8_t>(value != From{})};
  } else if constexpr (kIsComplex<From> && !kIsComplex<To>) {
    return convert<To>(value.real());
  } else if constexpr (kIsComplex<To> && !kIsComplex<From>) {
    return To(static_cast<typename To::value_type>(value));
  } else if constexpr (kIsShortFloat<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    if (std::is_same_v<To, uint64_t> && value >= From(0x1p63) && value < From(0x1p64)) return static_cast<To>(value);
    // Out of range is undefined in C++; this is what x86 gives.
    const bool fits = value >= From(-0x1p63) && value < From(0x1p63);
    return static_cast<To>(fits ? static_cast<int64_t>(value) : std::numeric_limits<int64_t>::min());
  } else {
    return static_cast<To>(value);
  }
}

template <class Visitor>
void visit_element_type(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case DType::boolean: return visit(Flag{});
    case DType::u8: return visit(uint8_t{});
    case DType::i8: return visit(int8_t{});
    case DType::i16: return visit(int16_t{});
    case DType::i32: return visit(int32_t{});
    case DType::i64: return visit(int64_t{});
    case DType::f16: return visit(Half{});
    case DType::bf16: return visit(BFloat16{});
    case DType::f32: return visit(float{});
    case DType::f64: return visit(double{});
    case DType::c64: return visit(std::complex<float>{});
    case DType::c128: return visit(std::complex<double>{});
    case DType::u16: return visit(uint16_t{});
    case DType::u32: return visit(uint32_t{});
    case DType::u64: return visit(uint64_t{});
  }
}

template <class T>
std::vector<T> vector_of(const Tensor& x) {
  return {x.data<T>(), x.data<T>() + x.size()};
}

}  // namespace

Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Tensor result(dtype, x.shape());
  parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
    visit_element_type(x.dtype(), [&]<class From>(From) {
      visit_element_type(dtype, [&]<class To>(To) {
        const From* in = x.data<From>();
        To* out = result.mutable_data<To>();
        if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Half>) {
          narrow_to_halves(in + begin, out + begin, end - begin);
        } else if constexpr (std::is_same_v<From, Half> && std::is_same_v<To, float>) {
          widen_halves(in + begin, out + begin, end - begin);
        } else {
          for (int64_t i = begin, last = end; i < last; ++i) out[i] = convert<To>(in[i]);
        }
      });
    });
  });
  return result;
}

Ints to_ints(const Tensor& x) { return vector_of<int64_t>(cast(x, DType::i64)); }

std::vector<double> to_doubles(const Tensor& x) { return vector_of<double>(cast(x, DType::f64)); }

double to_double(const Tensor& x) {
  check(x.size() > 0, "expected a number, got an empty tensor");
  return to_doubles(x)[0];
}

Tensor tensor_of(DType dtype, Ints shape, std::vector<double> values) {
  return cast(tensor_from(DType::f64, std::move(shape), std::move(values)), dtype);
}

Tensor zero_tensor(DType dtype, Ints shape) {
  Tensor zeros(dtype, std::move(shape));
  std::fill_n(zeros.mutable_data(), zeros.byte_size(), std::byte{0});
  return zeros;
}

Tensor integer_tensor(DType dtype, Ints shape, Ints values) {
  return cast(tensor_from(DType::i64, std::move(shape), std::move(values)), dtype);
}

Tensor as_real_pairs(const Tensor& complex) {
  Ints shape = complex.shape();
  shape.push_back(2);
  return tensor_from_bytes(real_dtype(complex.dtype()), shape, bytes_of(complex), std::make_shared<Tensor>(complex));
}

Tensor from_real_pairs(const Tensor& pairs) {
  const Ints shape(pairs.shape().begin(), pairs.shape().end() - 1);
  return tensor_from_bytes(complex_dtype(pairs.dtype()), shape, bytes_of(pairs), std::make_shared<Tensor>(pairs));
}

}  // namespace transom
