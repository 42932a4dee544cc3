#pragma once

#include <map>
#include <string>

#include "formats/torch/script/syntax.h"
#include "formats/torch/storage.h"

namespace transom::torch::script {

/// The code in a TorchScript archive. Each file is parsed when it is first needed.
class Code {
 public:
  explicit Code(const Archive& archive);

  // These take a qualified name, such as "__torch__.net.Block", and give null if it is not defined.
  const Class* find_class(std::string_view name);
  const Function* find_function(std::string_view name);

  /// "model.py:41": the user's line that a place in the saved code came from. Empty if the archive does not say.
  std::string origin(const std::string& file, size_t offset);

  /// A few ops meant something else in archives of low versions.
  int64_t version() const { return version_; }

 private:
  const SourceFile* file_of(std::string_view name);

  const Archive& archive_;
  int64_t version_;
  std::map<std::string, SourceFile> files_;
  /// For each file, the origin of the code from each offset on.
  std::map<std::string, std::map<size_t, std::string>> origins_;
};

}  // namespace transom::torch::script
