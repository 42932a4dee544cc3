#include "formats/torch/pt2/file.h"

#include "base/error.h"
#include "base/text.h"
#include "formats/torch/pickle.h"

namespace transom::torch {
namespace {

constexpr int64_t kSchemaMajor = 8;
constexpr int64_t kStridedLayout = 7;
constexpr std::string_view kHowToExport =
    "save it with torch.export.save(torch.export.export(model, inputs), \"model.pt2\")";

std::string program_name(const Archive& archive) {
  std::vector<std::string> programs;
  for (const std::string& name : archive.names()) {
    if (name.starts_with("models/") && name.ends_with(".json")) programs.push_back(name.substr(7, name.size() - 12));
  }
  if (archive.contains("models/model.json")) return "model";
  if (programs.size() == 1) return programs[0];
  check(programs.empty(), "the archive holds several programs ({}); save the one to convert by itself", join(programs));
  check(!archive.contains("serialized_exported_program.json"),
        "this layout is from PyTorch 2.7 or older; export with 2.9 or newer");
  check(!archive.contains("data.pkl"), "this file from torch.save holds weights or Python objects, but no graph; {}",
        kHowToExport);
  fail("the zip archive holds no exported PyTorch program; {}", kHowToExport);
}

Ints fixed_integers(const Json& list) {
  Ints values;
  for (const Json& item : list.items()) values.push_back(item["as_int"].integer());
  return values;
}

}  // namespace

Pt2File::Pt2File(Bytes bytes)
    : archive_(std::move(bytes)),
      name_(program_name(archive_)),
      program_(Json::parse(archive_.read(fmt::format("models/{}.json", name_)).view())) {
  const int64_t major = program_["schema_version"]["major"].integer();
  check(major == kSchemaMajor, "the program has schema version {}, and only {} is supported", major, kSchemaMajor);
  for (const std::string_view kind : {"weights", "constants"}) {
    const std::string folder = fmt::format("data/{}/", kind);
    const std::string index = fmt::format("{}{}_{}_config.json", folder, name_, kind);
    check(!archive_.contains(folder + name_ + ".pt"), "this layout is from PyTorch 2.8; export with 2.9 or newer");
    if (!archive_.contains(index)) continue;
    for (const auto& [name, description] : Json::parse(archive_.read(index).view())["config"].members()) {
      weights_.emplace(name, Entry{folder, description});
    }
  }
}

const Pt2File::Entry& Pt2File::entry(std::string_view name) const {
  const auto found = weights_.find(name);
  check(found != weights_.end(), "the archive has no weight \"{}\"", name);
  return found->second;
}

std::string Pt2File::storage_name(std::string_view name) const {
  return entry(name).folder + entry(name).description["path_name"].string();
}

Layout Pt2File::layout(std::string_view name) const {
  const Json meta = entry(name).description["tensor_meta"];
  return {meta["storage_offset"]["as_int"].integer(), fixed_integers(meta["strides"])};
}

bool Pt2File::requires_gradient(std::string_view name) const {
  return entry(name).description["tensor_meta"]["requires_grad"].boolean();
}

Tensor Pt2File::weight(std::string_view name) {
  const Json& description = entry(name).description;
  const auto read = [&] {
    check(!description["use_pickle"].boolean(), "it is a tensor subclass or another Python object");
    const Json meta = description["tensor_meta"];
    check(meta["layout"].integer() == kStridedLayout, "it is not a dense tensor");
    const std::string path = storage_name(name);
    if (!storages_.contains(path)) storages_[path] = archive_.read(path);
    return tensor_in_storage(storages_[path], pt2_dtype(meta["dtype"]), fixed_integers(meta["sizes"]), layout(name));
  };
  return with_context([&] { return fmt::format("weight \"{}\"", name); }, read);
}

Tensors Pt2File::samples() const {
  const std::string path = fmt::format("data/sample_inputs/{}.pt", name_);
  if (!archive_.contains(path)) return {};
  const Bytes saved = archive_.read(path);
  try {
    return read_saved_tensors(saved);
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
