#include "simd/extremes.h"

#include <limits>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/extremes.cpp"
#include <hwy/foreach_target.h>
#include "simd/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

FiniteRange finite_range(const float* numbers, size_t count) {
  const Vector infinity = splat(std::numeric_limits<float>::infinity());
  Vector lowest = infinity;
  Vector highest = hn::Neg(infinity);
  const auto include = [&](Vector x, hn::Mask<Tag> is_there) HWY_ATTR {
    const hn::Mask<Tag> counts = hn::And(is_there, hn::Lt(hn::Abs(x), infinity));
    lowest = hn::Min(lowest, hn::IfThenElse(counts, x, lowest));
    highest = hn::Max(highest, hn::IfThenElse(counts, x, highest));
  };
  size_t done = 0;
  for (; done + kLanes <= count; done += kLanes) include(load(numbers + done), hn::FirstN(Tag(), kLanes));
  if (done < count)
    include(load_first(numbers + done, static_cast<int64_t>(count - done)), hn::FirstN(Tag(), count - done));
  return {hn::GetLane(hn::MinOfLanes(Tag(), lowest)), hn::GetLane(hn::MaxOfLanes(Tag(), highest))};
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels::simd {

HWY_EXPORT(finite_range);
FiniteRange finite_range(const float* numbers, size_t count) {
  return HWY_DYNAMIC_DISPATCH(finite_range)(numbers, count);
}

}  // namespace transom::kernels::simd
#endif
