#include "formats/torch/script/code.h"

#include <algorithm>

#include "formats/torch/pickle.h"
#include "support/error.h"
#include "support/text.h"

namespace transom::torch::script {
namespace {

constexpr std::string_view kStackMark = "): ";

/// A trace records a Python stack, innermost first. This takes the first frame that is not inside PyTorch, or
/// inside the code with which Transom watches a trace.
std::string origin_in_stack(std::string_view stack) {
  std::string found;
  for (const std::string_view frame : split(stack, "\n")) {
    const size_t close = frame.rfind(kStackMark);
    const size_t open = frame.substr(0, close).rfind('(');
    if (close == std::string_view::npos || open == std::string_view::npos) continue;
    const std::string_view file = frame.substr(0, open);
    const bool is_users = file.find("/torch/") == file.npos && file.find("/transom/_torch/") == file.npos;
    if (is_users || found.empty()) found = fmt::format("{}:{}", file, frame.substr(open + 1, close - open - 1));
    if (is_users) break;
  }
  return found;
}

std::map<size_t, std::string> read_origins(const Bytes& file) {
  const Pickle pickle(file);
  const Pickle::Object& strings = pickle.root()[1];
  std::map<const Pickle::Object*, std::string> texts;
  size_t budget = 64 * file.size();  // Pieces can be repeated without end.
  std::map<size_t, std::string> origins;
  for (const Pickle::Object* entry : pickle.root()[2].items) {
    const Pickle::Object& range = (*entry)[1];
    const Pickle::Object& source = range[0];
    const auto [known, is_new] = texts.try_emplace(&source);
    std::string& text = known->second;
    const Pickle::Object& pieces = source[0].kind == Pickle::Object::Kind::call ? source[0][1][0] : source[0];
    for (size_t i = 0; is_new && i < pieces.items.size(); ++i) {
      const std::string& piece = strings[pieces[i].integer].text;
      check(piece.size() < budget, "the locations are too long");
      budget -= piece.size() + 1;
      text += piece;
    }
    const std::string& name = strings[source[1].integer].text;
    const std::string_view before = std::string_view(text).substr(0, range[1].integer);
    std::string& origin = origins[(*entry)[0].integer];
    if (!text.empty() && text.substr(0, text.find('\n')).find(kStackMark) != std::string::npos && before.empty()) {
      origin = origin_in_stack(text);
    } else if (!name.empty()) {
      origin = fmt::format("{}:{}", name, static_cast<uint64_t>(source[2].integer) + std::ranges::count(before, '\n'));
    }
  }
  return origins;
}

int64_t read_version(const Archive& archive) {
  const Bytes text = archive.read(archive.contains(".data/version") ? ".data/version" : "version");
  const std::optional<int64_t> version = parse_integer(trim(text.view()));
  check(version.has_value(), "the archive's version is not a number");
  return *version;
}

template <class Definitions>
const typename Definitions::mapped_type* find_last_part(const Definitions& definitions, std::string_view name) {
  const auto found = definitions.find(name.substr(name.rfind('.') + 1));
  return found == definitions.end() ? nullptr : &found->second;
}

}  // namespace

Code::Code(const Archive& archive) : archive_(archive), version_(read_version(archive)) {}

const SourceFile* Code::file_of(std::string_view name) {
  const std::string path = fmt::format("code/{}.py", replace_all(name.substr(0, name.rfind('.')), ".", "/"));
  if (!archive_.contains(path)) return nullptr;
  if (!files_.contains(path)) files_[path] = parse_source(path, archive_.read(path).view());
  return &files_[path];
}

const Class* Code::find_class(std::string_view name) {
  const SourceFile* file = file_of(name);
  return file == nullptr ? nullptr : find_last_part(file->classes, name);
}

const Function* Code::find_function(std::string_view name) {
  const SourceFile* file = file_of(name);
  return file == nullptr ? nullptr : find_last_part(file->functions, name);
}

std::string Code::origin(const std::string& file, size_t offset) {
  const auto [entry, is_new] = origins_.try_emplace(file);
  try {
    if (is_new) entry->second = read_origins(archive_.read(file + ".debug_pkl"));
  } catch (const Error&) {
    return {};  // The locations are optional, and older archives have another layout for them.
  }
  const auto next = entry->second.upper_bound(offset);
  return next == entry->second.begin() ? "" : std::prev(next)->second;
}

}  // namespace transom::torch::script
