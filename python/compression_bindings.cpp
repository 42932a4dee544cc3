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
#include "formats/coreml/program/compress.h"
#include "interrupts.h"
#include "options.h"
#include "support/text.h"
#include "weights/compressor.h"

namespace nb = nanobind;

namespace transom {
namespace {

using namespace compression;

/// Which widths there are depends on the format.
Scheme validated(Scheme scheme) {
  validate(scheme, Widths::any);
  return scheme;
}

Scheme quantize(int bits, bool is_signed, bool symmetric, uint8_t granularity, const Ints& block_sizes,
                int64_t threshold) {
  return validated({Quantize{bits, is_signed, symmetric, Quantize::Granularity{granularity}, block_sizes}, threshold});
}

Scheme palettize(uint8_t mode, std::optional<int> bits, int64_t group_size, std::optional<int64_t> axis,
                 int64_t vector_length, bool scales_channels, int64_t threshold) {
  return validated(
      {Palettize{Palettize::Mode{mode}, bits, group_size, axis, vector_length, scales_channels}, threshold});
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

using Schemes = std::tuple<std::optional<Scheme>, Plan::Schemes, Plan::Schemes, bool>;

std::string compress_file(const ModelSource& source, const std::filesystem::path& destination,
                          const std::optional<Schemes>& plan, bool measure, const std::vector<Array>& samples) {
  CompressOptions options{.measure = measure, .samples = borrow(samples)};
  if (plan) options.plan = Plan{std::get<0>(*plan), std::get<1>(*plan), std::get<2>(*plan), std::get<3>(*plan)};
  const nb::gil_scoped_release unlocked;
  return compress_source(source, destination, options).json();
}

std::string calibrate_file(const ModelSource& source, const std::filesystem::path& destination, const std::string& goal,
                           const std::vector<std::vector<Array>>& samples, const std::string& page, nb::handle selects,
                           nb::handle progress) {
  CompressOptions options{.goal = goal_in(Json::parse(goal)), .report_page = page};
  for (const std::vector<Array>& sample : samples) options.more_samples.push_back(borrow(sample));
  options.progress = [&](std::string_view step) { call_python([&] { progress(printable(step)); }); };
  if (!selects.is_none()) {
    options.goal->selects = [&](std::string_view type, std::string_view name) {
      return call_python([&] { return nb::cast<bool>(selects(printable(type), printable(name))); });
    };
  }
  const nb::gil_scoped_release unlocked;
  return compress_source(source, destination, options).json();
}

/// Each as its array, and the type, the name and the parameter of each op that reads it.
nb::list weights_of(const ModelSource& source, int64_t threshold) {
  nb::list listed;
  for (const Candidate& weight : coreml::list_weights(source.stored)) {
    if (weight.value.size() <= threshold) continue;
    nb::list readers;
    for (const Use& use : weight.uses) readers.append(nb::make_tuple(use.op_type, use.op_name, use.parameter));
    listed.append(nb::make_tuple(to_python({{weight.name, weight.value}})[0], readers));
  }
  return listed;
}

}  // namespace

void define_compression(nb::module_& module) {
  nb::class_<Scheme>(module, "Scheme")
      .def_static("quantize", quantize)
      .def_static("palettize", palettize, nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg(),
                  nb::arg(), nb::arg())
      .def_static("prune_below", prune_below)
      .def_static("prune_smallest", prune_smallest)
      .def_static("prune_in_groups", prune_in_groups);
  module.def("compress", compress_file, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  module.def("calibrate", calibrate_file, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg());
  module.def("list_weights", weights_of);
}

}  // namespace transom
