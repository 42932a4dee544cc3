#pragma once

#include <type_traits>
#include <utility>

namespace transom {

template <class Signature>
class FunctionRef;

/// A borrowed callable, for parameters only. Unlike `std::function` it never allocates.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F, class = std::enable_if_t<std::is_invocable_r_v<Result, const F&, Args...>>>
  FunctionRef(const F& function)
      : object_(&function), call_([](const void* object, Args... arguments) -> Result {
          return (*static_cast<const F*>(object))(std::forward<Args>(arguments)...);
        }) {}

  Result operator()(Args... arguments) const { return call_(object_, std::forward<Args>(arguments)...); }

 private:
  const void* object_;
  Result (*call_)(const void*, Args...);
};

}  // namespace transom
