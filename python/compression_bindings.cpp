#include "compression_bindings.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "driver/compress.h"
#include "weights/compressor.h"

namespace nb = nanobind;

namespace transom {
namespace {

using namespace compression;

Scheme validated(Scheme scheme) {
  validate(scheme);
  return scheme;
}

Scheme quantize(int bits, bool is_signed, bool symmetric, uint8_t granularity, const Ints& block_sizes,
                int64_t threshold) {
  return validated({Quantize{bits, is_signed, symmetric, Quantize::Granularity{granularity}, block_sizes}, threshold});
}

Scheme palettize(uint8_t mode, std::optional<int> bits, int64_t group_size, std::optional<int64_t> axis,
                 int64_t threshold) {
  return validated({Palettize{Palettize::Mode{mode}, bits, group_size, axis}, threshold});
}

Scheme prune_below(double magnitude, double least_sparsity, int64_t threshold) {
  return validated({PruneBelow{magnitude, least_sparsity}, threshold});
}

Scheme prune_smallest(double sparsity, int64_t block_size, int64_t axis, int64_t threshold) {
  return validated({PruneSmallest{sparsity, block_size, axis}, threshold});
}

Scheme prune_in_groups(std::pair<int64_t, int64_t> ratio, int64_t axis, int64_t threshold) {
  return validated({PruneInGroups{ratio.first, ratio.second, axis}, threshold});
}

using Schemes = std::tuple<std::optional<Scheme>, Plan::Schemes, Plan::Schemes>;

std::tuple<std::string, std::string> compress_file(const ModelSource& source, const std::filesystem::path& destination,
                                                   const std::optional<Schemes>& plan, bool measure,
                                                   const std::vector<Array>& samples) {
  CompressOptions options{.measure = measure, .samples = borrow(samples)};
  if (plan) options.plan = Plan{std::get<0>(*plan), std::get<1>(*plan), std::get<2>(*plan)};
  const nb::gil_scoped_release unlocked;
  const CompressionReport report = compress_source(source, destination, options);
  return {report.json(), report.str()};
}

}  // namespace

void define_compression(nb::module_& module) {
  nb::class_<Scheme>(module, "Scheme")
      .def_static("quantize", quantize)
      .def_static("palettize", palettize, nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg())
      .def_static("prune_below", prune_below)
      .def_static("prune_smallest", prune_smallest)
      .def_static("prune_in_groups", prune_in_groups);
  module.def("compress", compress_file, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace transom
