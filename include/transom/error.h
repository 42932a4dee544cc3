#pragma once

#include <stdexcept>
#include <string_view>

namespace transom {

/// Anything that Transom refuses: a bad file, an unsupported op, a wrong input.
class Error : public std::runtime_error {
 public:
  /// Control characters and invalid UTF-8 in `message` are escaped, since it may quote a model file.
  explicit Error(std::string_view message);
};

/// The model was converted, but the written file does not compute what the source does.
class VerificationError : public Error {
 public:
  using Error::Error;
};

/// A bug in Transom. It is no `Error`, so that code which tries something else after a refusal does not hide it.
class InternalError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace transom
