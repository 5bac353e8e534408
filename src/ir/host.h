#pragma once

#include <atomic>

#include "ir/builder.h"

namespace rabbet {

// Something that can be lowered for any input types: a model, or the body of a loop.
// Given the same types and the same answers from the builder, it must do exactly the same.
class Function {
 public:
  virtual ~Function() = default;
  virtual std::vector<Value> lower(Builder& builder, std::span<const Value> inputs) const = 0;

  // Its plans are cached by this, since they may outlive its address.
  int64_t id = ++last_id;

 private:
  static inline std::atomic<int64_t> last_id = 0;
};

// What the running context offers to host code.
class Host {
 public:
  virtual ~Host() = default;
  // Plans `function` for these inputs, or finds the plan, and runs it. The results are the
  // caller's.
  virtual std::vector<Tensor> run(const Function& function, std::span<const Tensor> inputs) = 0;

  // The next of the context's random numbers.
  virtual uint64_t random() = 0;
};

}  // namespace rabbet
