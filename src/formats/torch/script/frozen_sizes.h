#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/torch/script/operations.h"
#include "formats/torch/script/syntax.h"

namespace transom::torch::script {

/// Finds the constants in a trace that equal the traced value of a size that is now flexible. Python may have turned
/// that size into a plain number, and without the module nobody can tell.
class FrozenSizes {
 public:
  void add_size(int64_t traced, const Dim& flexible);
  /// Remembers which items of a list are literals.
  void note_list(const Object& list, const Expression& written);
  /// Looks at the arguments of a call of an op, which have these values. The builder is at the call's location.
  void note_call(std::string_view op, const Expression& call, const Arguments& arguments, Builder& b);

  /// One for each traced value that was found.
  std::vector<std::string> warnings() const;

 private:
  struct Suspect {
    std::vector<std::string> names;
    std::vector<std::string> places;
  };

  void note_tensor(Value constant, bool divides, const Location& place);
  void note_number(double number, bool may_be_one, std::string_view what, const Location& place);

  std::map<int64_t, Suspect> suspects_;
  std::map<const Container*, const Expression*> lists_;
};

}  // namespace transom::torch::script
