#pragma once

#include <exception>

#include <nanobind/nanobind.h>

namespace transom {

/// Carries the user's exception, with its traceback, past the code that turns every `std::exception` into an `Error`.
struct Escaping {
  std::exception_ptr raised;
};

/// Calls Python from the core, so that Ctrl-C or `sys.exit` in there ends the whole call and is not taken for a
/// refusal.
template <class Call>
auto call_python(const Call& call) {
  const nanobind::gil_scoped_acquire locked;
  try {
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    return call();
  } catch (const nanobind::python_error& error) {
    if (error.matches(PyExc_Exception)) throw;
    throw Escaping{std::current_exception()};
  }
}

}  // namespace transom
