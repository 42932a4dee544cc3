#include "formats/torch/pt2/file.h"

#include "formats/torch/pickle.h"
#include "io/foreign_files.h"
#include "support/error.h"
#include "support/text.h"

namespace transom::torch {
namespace {

/// PyTorch 2.4 writes 5, 2.5 writes 7, and later ones 8.
constexpr int64_t kOldestSchema = 5;
constexpr int64_t kNewestSchema = 8;
constexpr int64_t kStridedLayout = 7;
constexpr std::string_view kFlatProgram = "serialized_exported_program.json";

std::string program_name(const Archive& archive) {
  if (archive.contains(kFlatProgram)) return "";
  std::vector<std::string> programs;
  for (const std::string& name : archive.names()) {
    if (name.starts_with("models/") && name.ends_with(".json")) programs.push_back(name.substr(7, name.size() - 12));
  }
  if (archive.contains("models/model.json")) return "model";
  if (programs.size() == 1) return programs[0];
  check(programs.empty(), "the archive holds several programs ({}); save the one to convert by itself", join(programs));
  check(!archive.contains("data.pkl"),
        "this file from torch.save holds weights (a state_dict) or a pickled module, but no graph; {}", kHowToExport);
  fail("the archive's exported program, models/model.json, is missing; {}", kHowToExport);
}

/// Up to 2.6, PyTorch writes Infinity and NaN as Python does, which is not JSON. Since then they are strings.
std::string with_quoted_non_finites(std::string_view text) {
  std::string json;
  bool in_string = false;
  while (!text.empty()) {
    size_t length = in_string && text[0] == '\\' ? 2 : 1;
    in_string = in_string != (text[0] == '"');
    std::string_view quote;
    for (const std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
      if (in_string || !text.starts_with(word)) continue;
      length = word.size();
      quote = "\"";
    }
    json.append(quote).append(text.substr(0, length)).append(quote);
    text.remove_prefix(std::min(length, text.size()));
  }
  return json;
}

Json read_json(const Archive& archive, std::string_view name) {
  const Bytes text = archive.read(name);
  const auto parse = [&] {
    return name == kFlatProgram ? Json::parse(with_quoted_non_finites(text.view())) : Json::parse(text.view());
  };
  return with_context([&] { return name; }, parse);
}

Ints fixed_integers(const Json& list) {
  Ints values;
  for (const Json& item : list.items()) values.push_back(item["as_int"].integer());
  return values;
}

}  // namespace

Pt2File::Pt2File(const Bytes& bytes)
    : archive_(std::make_shared<const Archive>(bytes)),
      name_(program_name(*archive_)),
      program_(read_json(*archive_, name_.empty() ? std::string(kFlatProgram) : fmt::format("models/{}.json", name_))) {
  const Json version = program_["schema_version"];
  const int64_t major = (version.is_integer() ? version : version["major"]).integer();
  check(major >= kOldestSchema && major <= kNewestSchema,
        "the program has schema version {}, and only {} to {} can be read; export it with PyTorch 2.4 to 2.13", major,
        kOldestSchema, kNewestSchema);
  if (name_.empty()) {
    for (const std::string_view kind : {"state_dict", "constants"}) {
      for (const std::string_view ending : {"pt", "json"})
        list_pickled_weights(fmt::format("serialized_{}.{}", kind, ending));
    }
    return;
  }
  for (const std::string_view kind : {"weights", "constants"}) {
    const std::string folder = fmt::format("data/{}/", kind);
    list_raw_weights(folder, fmt::format("{}{}_{}_config.json", folder, name_, kind));
    list_pickled_weights(folder + name_ + ".pt");
  }
}

void Pt2File::list_raw_weights(const std::string& folder, const std::string& index) {
  if (!archive_->contains(index)) return;
  for (const auto& [name, description] : read_json(*archive_, index)["config"].members()) {
    Entry& added = weights_[std::string(name)];
    if (description["use_pickle"].boolean()) continue;
    const Json meta = description["tensor_meta"];
    added.storage = folder + std::string(description["path_name"].string());
    added.layout = {meta["storage_offset"]["as_int"].integer(), fixed_integers(meta["strides"])};
    added.requires_gradient = meta.find("requires_grad") && meta["requires_grad"].boolean();
    added.read = [archive = archive_, meta, path = added.storage, layout = added.layout] {
      check(meta["layout"].integer() == kStridedLayout, "it is not a dense tensor");
      return archive->read_tensor(path, pt2_dtype(meta["dtype"]), fixed_integers(meta["sizes"]), layout);
    };
  }
}

void Pt2File::list_pickled_weights(const std::string& file) {
  if (!archive_->contains(file) || archive_->read(file).size() == 0) return;
  const auto list = [&] {
    const auto inner = std::make_shared<const Archive>(archive_->read(file));
    for (const auto& [name, tensor] : named_tensors(Pickle(inner->read("data.pkl")))) {
      Entry& added = weights_[name];
      if (!tensor) continue;
      const auto read = [inner, pickled = *tensor] { return pickled.read(*inner, "data/"); };
      added = {fmt::format("{}/{}", file, tensor->storage), read, tensor->layout, tensor->requires_gradient};
    }
  };
  with_context([&] { return file; }, list);
}

const Pt2File::Entry& Pt2File::entry(std::string_view name) const {
  const auto found = weights_.find(name);
  check(found != weights_.end(), "the weight \"{}\" is missing from the archive; {}", name, kFetchAgain);
  check(found->second.read != nullptr, "the weight \"{}\" is a tensor subclass or another Python object", name);
  return found->second;
}

std::string Pt2File::storage_name(std::string_view name) const { return entry(name).storage; }

Layout Pt2File::layout(std::string_view name) const { return entry(name).layout; }

bool Pt2File::requires_gradient(std::string_view name) const { return entry(name).requires_gradient; }

Tensor Pt2File::weight(std::string_view name) {
  const Entry& found = entry(name);
  std::optional<Tensor>& tensor = *found.tensor;
  if (!tensor) tensor = with_context([&] { return fmt::format("weight \"{}\"", name); }, found.read);
  return *tensor;
}

std::optional<Bytes> Pt2File::extra(std::string_view name) const {
  const std::string path = fmt::format("extra/{}", name);
  return archive_->contains(path) ? std::optional(archive_->read(path)) : std::nullopt;
}

void Pt2File::share_weights_of(const Pt2File& other, const std::set<std::string>& own) {
  for (auto& [name, weight] : weights_) {
    if (own.contains(name)) {
      weight.storage.insert(0, "own/");  // The two archives number their storages separately.
    } else {
      weight = other.entry(name);
    }
  }
}

Tensors Pt2File::samples() const {
  const std::string path =
      name_.empty() ? "serialized_example_inputs.pt" : fmt::format("data/sample_inputs/{}.pt", name_);
  if (!archive_->contains(path)) return {};
  try {
    return read_saved_tensors(archive_->read(path));
  } catch (const Error&) {
    return {};  // The model does not need them, and the report says which samples were used.
  }
}

DType pt2_dtype(const Json& code) {
  constexpr std::pair<int64_t, DType> kCodes[] = {
      {1, DType::u8},  {2, DType::i8},  {3, DType::i16},  {4, DType::i32},   {5, DType::i64},      {6, DType::f16},
      {7, DType::f32}, {8, DType::f64}, {10, DType::c64}, {11, DType::c128}, {12, DType::boolean}, {13, DType::bf16},
  };
  for (const auto& [number, dtype] : kCodes) {
    if (number == code.integer()) return dtype;
  }
  fail("the dtype with code {} (complex32, float8 or a wide unsigned integer) is not supported", code.integer());
}

}  // namespace transom::torch
