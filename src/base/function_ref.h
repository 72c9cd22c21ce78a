#pragma once

#include <type_traits>
#include <utility>

namespace tw {

template <typename Signature>
class FunctionRef;

/// A borrowed callable, for parameters. Cheaper to compile and to call than std::function.
template <typename Result, typename... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <typename F>
    requires(!std::is_same_v<F, FunctionRef> && std::is_invocable_r_v<Result, const F&, Args...>)
  FunctionRef(const F& callable)
      : callable_(&callable), call_([](const void* target, Args... args) -> Result {
          return (*static_cast<const F*>(target))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace tw
