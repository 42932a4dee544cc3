#include "formats/coreml/container.h"

#include <algorithm>

#include "formats/coreml/schema.h"
#include "io/foreign_files.h"
#include "io/json.h"
#include "support/error.h"

namespace transom::coreml {
namespace {

/// The fields from this one on each hold a kind of model.
constexpr uint32_t kFirstKind = 200;

constexpr std::pair<uint32_t, std::string_view> kOtherKinds[] = {
    {200, "a pipeline classifier"},
    {201, "a pipeline regressor"},
    {202, "a pipeline"},
    {300, "a GLM regressor"},
    {301, "a support vector regressor"},
    {302, "a tree ensemble regressor"},
    {304, "a Bayesian probit regressor"},
    {400, "a GLM classifier"},
    {401, "a support vector classifier"},
    {402, "a tree ensemble classifier"},
    {404, "a k nearest neighbors classifier"},
    {501, "an item similarity recommender"},
    {555, "a custom model"},
    {556, "a linked model"},
    {560, "a class confidence thresholding"},
    {600, "a one-hot encoder"},
    {601, "an imputer"},
    {602, "a feature vectorizer"},
    {603, "a dict vectorizer"},
    {604, "a scaler"},
    {606, "a categorical mapping"},
    {607, "a normalizer"},
    {609, "an array feature extractor"},
    {610, "a non-maximum suppression"},
    {900, "an identity"},
    {2000, "a text classifier"},
    {2001, "a word tagger"},
    {2002, "a vision feature print"},
    {2003, "a sound analysis preprocessing"},
    {2004, "a gazetteer"},
    {2005, "a word embedding"},
    {2006, "an audio feature print"},
    {3000, "a serialized model"},
};

/// Reads one file of a package, and names it in any error.
template <class Parse>
auto parse_file(const Folder& folder, std::string_view name, const Parse& parse) {
  const Bytes file = folder.read(name);
  return with_context([&] { return name; },
                      [&] {
                        expect_downloaded(file);
                        return parse(file);
                      });
}

}  // namespace

StoredModel model_in(const Folder& package) {
  const std::string name = parse_file(package, "Manifest.json", [](const Bytes& file) {
    const Json manifest = Json::parse(without_byte_order_mark(file.view()));
    const std::string_view version = manifest["fileFormatVersion"].string();
    check(version == "1.0.0", "the package has format version {}, and only 1.0.0 is supported", version);
    return path_inside("Data", manifest["itemInfoEntries"][manifest["rootModelIdentifier"].string()]["path"].string())
        .generic_string();
  });
  return parse_file(package, name, [&](const Bytes& file) {
    check(looks_like_model(file), "it holds no network, so it is probably truncated; {}", kFetchAgain);
    return StoredModel{file, package.beside(name)};
  });
}

bool Container::is_program() const { return network_field == model::kMlProgram; }

Container open_container(const StoredModel& stored) {
  using namespace model;
  const auto& [file, folder] = stored;
  const ProtoReader encoded(file.view());
  for (const uint32_t field : {kMlProgram, kNeuralNetwork, kNeuralNetworkClassifier, kNeuralNetworkRegressor}) {
    if (encoded.has(field)) return {file, folder, encoded, field};
  }
  const auto* kind = std::ranges::find_if(kOtherKinds, [&](const auto& entry) { return encoded.has(entry.first); });
  check(kind == std::end(kOtherKinds) || (kind->first > kPipeline && kind->first != kNonMaximumSuppression),
        "this only works on one network, and the model is a pipeline; do it before the models are joined");
  fail("this Core ML model is {}; only ML Programs, NeuralNetworks and pipelines of those can be read",
       kind == std::end(kOtherKinds) ? "of an unknown kind" : kind->second);
}

bool looks_like_model(const Bytes& file) {
  return std::ranges::any_of(ProtoReader(file.view()).numbers(), [](uint32_t number) { return number >= kFirstKind; });
}

}  // namespace transom::coreml
