#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

using Readers = std::map<std::string_view, OpReader>;

Readers make_readers() {
  Readers readers;
  for (const Family family : {attention_ops(),   complex_layer_ops(),
                              control_ops(),     detection_ops(),
                              elementwise_ops(), graphcore_ops(),
                              indexing_ops(),    layout_ops(),
                              loss_ops(),        norm_ops(),
                              product_ops(),     quantized_ops(),
                              recurrent_ops(),   reduction_ops(),
                              resampling_ops(),  sequence_ops(),
                              signal_ops(),      source_ops(),
                              transformer_ops(), window_ops(),
                              fused_ops(),       graphcore_sequence_ops(),
                              ml_ops(),          random_ops(),
                              retired_ops()}) {
    for (const OnnxOp& op : family) {
      for (const std::string_view name : split(op.names, "|")) readers[name] = op.read;
    }
  }
  return readers;
}

const Readers& readers() {
  static const Readers all = make_readers();
  return all;
}

}  // namespace

OpReader find_reader(std::string_view name) {
  const auto found = readers().find(name);
  return found == readers().end() ? nullptr : found->second;
}

std::vector<std::string> reader_names() {
  std::vector<std::string> names;
  for (const auto& entry : readers()) names.emplace_back(entry.first);
  return names;
}

}  // namespace transom::onnx
