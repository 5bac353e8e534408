// Strings as a graph holds them: handles, which are equal if and only if their strings are.
#pragma once

#include <deque>
#include <limits>
#include <unordered_map>

#include "base/budget.h"
#include "base/dtype.h"

namespace rabbet {

// A model has one for the strings of its file. A run has another, on top of that one, for those
// that it is given or makes, and drops it at its end.
class StringTable {
 public:
  using Handle = uint32_t;  // An element of kInterned. 0 is the empty string.

  StringTable() { intern(""); }
  // `base` must not change any more. Its own strings may take `most_bytes` in all.
  StringTable(const StringTable& base, int64_t most_bytes);

  Handle intern(std::string_view text);
  // It stays in place for as long as the table lives.
  std::string_view operator[](Handle handle) const;

  // From a tensor of DType::string to one of kInterned, and back into `strings`.
  Tensor intern(const Tensor& strings);
  void spell(const Tensor& handles, const Tensor& strings) const;
  // Into a new tensor. One of numbers is given back as it is.
  Tensor spelled(const Tensor& tensor) const;

 private:
  const StringTable* base_ = nullptr;
  Handle first_ = 0;
  std::deque<std::string> texts_;
  std::unordered_map<std::string_view, Handle> handles_;
  int64_t bytes_ = 0, charged_ = 0, most_bytes_ = std::numeric_limits<int64_t>::max();
  std::vector<Charge> charges_;
};

}  // namespace rabbet
