// Compiled once for the fuzzers' build, with the code of the containers that most sources use.
// That cuts the build to less than half.
#pragma once

#include "base/error.h"
#include "ir/value_ops.h"

namespace rabbet::precompiled {

template <class T>
void use_containers(std::vector<T>& a, const T& x) {
  std::vector<T> b(a), c(3), d(3, x), e{x, x}, f(a.begin(), a.end()), g(std::move(b));
  a = c;
  a = std::move(d);
  a.push_back(x);
  a.push_back(T(x));
  a.emplace_back();
  a.resize(2);
  a.reserve(3);
  a.assign(2, x);
  a.insert(a.end(), c.begin(), c.end());
  a.insert(a.begin(), x);
  a.erase(a.begin());
  a.erase(a.begin(), a.end());
  const std::span<const T> view(a);
  const std::span<T> elements(a);
  elements[0] = view.subspan(1).first(1)[0];
  std::vector<T>(view.begin(), view.end()).clear();
  std::optional<T> none, one(x);
  none = one;
  none = a.back();
}

template <class... T>
void use_each() {
  ([](std::vector<T> a, T x) { use_containers(a, x); }({}, {}), ...);
}

inline void use_all() {
  use_each<int64_t, int32_t, size_t, double, float, std::string, std::string_view, Dims, Type,
           Tensor, Constant, Instruction, Node, Graph, Value>();
}

}  // namespace rabbet::precompiled
