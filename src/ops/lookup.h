// Finding keys in a table that the model holds, in plain code on the host.
#pragma once

#include "ir/builder.h"

namespace rabbet {

// Numbers or strings. NaN is a key like any other, and -0 is 0.
class KeyIndex {
 public:
  enum class Repeats : uint8_t { first_wins, last_wins };
  KeyIndex(const Tensor& keys, Repeats repeats);

  // The int32 position of each element among the keys. That of one that is missing is `size()`, or
  // with `required` it fails the run.
  Value find(Value x, bool required = false) const;
  // values[size() + 1] has the one for a missing key last.
  Value translate(Value x, Value values) const;

  int64_t size() const { return size_; }
  int64_t distinct() const { return distinct_; }

 private:
  struct Table;

  DType dtype_;
  int64_t size_, distinct_ = 0;
  std::shared_ptr<const Table> table_;
};

}  // namespace rabbet
