#pragma once

#include <atomic>

#include "ir/builder.h"

namespace rabbet {

inline int64_t new_function_id() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

// Something that can be lowered for any input types: a model, or the body of a loop.
// Given the same types and the same answers from the builder, it must do exactly the same.
class Function {
 public:
  virtual ~Function() = default;
  virtual std::vector<Value> lower(Builder& builder, std::span<const Value> inputs) const = 0;

  // Its plans are cached by this, since they may outlive its address.
  int64_t id = new_function_id();
};

// What the running context offers to host code.
class Host {
 public:
  using Tensors = std::span<const Tensor* const>;
  // Gives a tensor for each result. `updated` is empty, or names for each the one input whose very
  // memory it may be given; a number that is no input's position names none.
  using Placer =
      std::function<Tensors(std::span<const Type> results, std::span<const int32_t> updated)>;

  virtual ~Host() = default;
  // Plans `function` for these inputs, or finds the plan, and runs it.
  virtual void run(const Function& function, Tensors inputs, const Placer& place) = 0;

  // The next of the context's random numbers.
  virtual uint64_t random() = 0;
};

}  // namespace rabbet
