// A NeuralNetwork holds codes of 1 to 8 bits, with one table, or with a scale and a bias for each output channel.

#include "formats/coreml/network/quantize.h"

#include <algorithm>
#include <cmath>

#include "formats/coreml/network/network.h"
#include "formats/coreml/schema.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/half.h"
#include "weights/compressor.h"

namespace transom::coreml::nn {
namespace {

using namespace compression;

/// The weights of a kind of layer have a row for each output channel.
struct WeightedKind {
  std::string_view kind;
  std::string_view rows;
};

constexpr WeightedKind kWeightedKinds[] = {{"convolution", "outputChannels"},
                                           {"innerProduct", "outputChannels"},
                                           {"batchedMatmul", "weightMatrixSecondDimension"},
                                           {"embedding", "outputChannels"},
                                           {"embeddingND", "embeddingSize"}};

std::string packed_from_the_top(std::string_view codes, int bits) {
  std::string bytes((codes.size() * bits + 7) / 8, '\0');
  for (size_t bit = 0; bit < codes.size() * bits; ++bit) {
    const int value = (static_cast<uint8_t>(codes[bit / bits]) >> (bits - 1 - bit % bits)) & 1;
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] | (value << (7 - bit % 8)));
  }
  return bytes;
}

ProtoWriter stored(int bits, const Tensor& codes, std::string_view form, const ProtoWriter& numbers) {
  ProtoWriter quantization;
  quantization.integer(field_number("quantization", "numberOfBits"), bits)
      .message(field_number("quantization", form), numbers);
  return ProtoWriter()
      .bytes(field_number("weights", "rawValue"), packed_from_the_top(bytes_of(codes), bits))
      .message(field_number("weights", "quantization"), quantization);
}

ProtoWriter compressed(Quantize method, const Tensor& weight, bool has_rows) {
  check(method.granularity != Quantize::Granularity::block, "a NeuralNetwork has no blocks");
  if (method.bits == 16) return ProtoWriter().tensor(field_number("weights", "float16Value"), cast(weight, DType::f16));
  method.is_signed = false;
  if (!has_rows) method.granularity = Quantize::Granularity::tensor;
  const auto integers = std::get<Quantized>(compression::apply(method, weight, {}));
  std::vector<double> biases = to_doubles(integers.zero_point);
  std::ranges::transform(biases, to_doubles(integers.scale), biases.begin(),
                         [](double zero, double scale) { return -zero * scale; });
  ProtoWriter numbers;
  numbers.tensor(field_number("linearQuantization", "scale"), integers.scale)
      .tensor(field_number("linearQuantization", "bias"), tensor_of(DType::f32, integers.scale.shape(), biases));
  return stored(method.bits, integers.data, "linearQuantization", numbers);
}

ProtoWriter compressed(const Palettize& method, const Tensor& weight, bool /*has_rows*/) {
  check(method == Palettize{method.mode, method.bits} && method.bits,
        "a NeuralNetwork has one table of numbers for each weight");
  const auto palette = std::get<Palettized>(compression::apply(method, weight, {}));
  return stored(palette.bits, palette.indices, "lookupTableQuantization",
                ProtoWriter().tensor(field_number("lookupTableQuantization", "floatValue"), palette.tables));
}

template <class Pruning>
ProtoWriter compressed(const Pruning& /*method*/, const Tensor& /*weight*/, bool /*has_rows*/) {
  fail("a NeuralNetwork cannot be pruned; convert it to an ML Program");
}

class Quantizer {
 public:
  Quantizer(const Container& container, const Plan& plan) : owner_(container.file.owner()), plan_(plan) {}

  ProtoWriter network(const ProtoReader& body) {
    const uint32_t layers = field_number("network", "layers");
    ProtoWriter result;
    result.append(body.without(layers));
    for (const ProtoReader& entry : body.messages(layers)) result.message(layers, layer(entry));
    return result;
  }

  std::vector<WeightRecord> records;

 private:
  ProtoWriter layer(const ProtoReader& fields) {
    const Message whole("layers", fields, owner_);
    const std::string_view kind = kind_of(whole);
    const auto* weighted = std::ranges::find(kWeightedKinds, kind, &WeightedKind::kind);
    ProtoWriter unchanged = ProtoWriter().append(fields.encoded());
    if (weighted == std::end(kWeightedKinds) || !plan_.global) return unchanged;
    const Message parameters = whole.message(kind);
    const Message old = parameters.weights_message("weights");
    const int64_t count =
        old.has("float16Value") ? std::ssize(old.text("float16Value")) / 2 : std::ssize(old.reals("floatValue"));
    const int64_t rows = parameters.integer(weighted->rows);
    if (count <= plan_.global->weight_threshold || rows <= 0 || count % rows != 0) return unchanged;

    const std::string name(whole.text("name"));
    WeightRecord& record = records.emplace_back(WeightRecord{name, {rows, count / rows}, {name}});
    const Tensor weight = parameters.weights("weights", record.shape);
    if (old.flag("isUpdatable")) record.skipped_because = "it is updated on the device";
    if (!std::ranges::all_of(to_doubles(weight), [](double x) { return std::abs(x) <= Half::kMax; }))
      record.skipped_because = "it holds an infinity, a NaN or a mask";
    if (!record.skipped_because.empty()) return unchanged;
    const bool has_rows = kind != "convolution" || !parameters.flag("isDeconvolution");
    const ProtoWriter weights =
        std::visit([&](const auto& method) { return compressed(method, weight, has_rows); }, plan_.global->method);
    const auto* quantize = std::get_if<Quantize>(&plan_.global->method);
    record.form = quantize == nullptr ? "indices" : quantize->bits == 16 ? "float16" : "integers";
    const uint32_t place = field_number("layers", kind);
    const uint32_t inner = field_number(kind, "weights");
    ProtoWriter changed = ProtoWriter().append(fields.message(place).without(inner));
    // A device refuses a bias of another type than the weights.
    if (const uint32_t bias = field_number(kind, "bias"); parameters.flag("hasBias")) {
      const Tensor numbers = parameters.weights("bias", {rows, 1});
      const std::string others = fields.message(place).without(inner);
      changed = ProtoWriter().append(ProtoReader(others).without(bias));
      changed.message(bias, record.form == "float16" ? compressed(*quantize, numbers, false)
                                                     : compressed(Quantize{.symmetric = false}, numbers, false));
    }
    return ProtoWriter().append(fields.without(place)).message(place, changed.message(inner, weights));
  }

  std::shared_ptr<const void> owner_;
  const Plan& plan_;
};

}  // namespace

std::vector<WeightRecord> quantize_weights(const StoredModel& from, const std::filesystem::path& to, const Plan& plan) {
  constexpr int64_t kFirstQuantizedVersion = 3;
  check(plan.by_name.empty() && plan.by_type.empty() && !plan.is_joint,
        "a NeuralNetwork only takes a global config; convert it to an ML Program");
  for (const Scheme& scheme : plan.schemes()) validate(scheme, Widths::any);
  const Container container = open_container(from);
  Quantizer quantizer(container, plan);
  const std::string rest = container.model.without(container.network_field);
  OutputFile file(to);
  ProtoWriter()
      .integer(model::kSpecificationVersion,
               std::max(container.model.integer(model::kSpecificationVersion), kFirstQuantizedVersion))
      .append(ProtoReader(rest).without(model::kSpecificationVersion))
      .message(container.network_field, quantizer.network(container.network()))
      .write_to(file);
  file.close();
  return std::move(quantizer.records);
}

}  // namespace transom::coreml::nn
