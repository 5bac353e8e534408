#pragma once

#include <atomic>

#include "base/memory.h"
#include "base/string_table.h"
#include "ir/builder.h"

namespace rabbet {

inline int64_t new_function_id() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}
class Stretch;
using Stretches = std::vector<std::shared_ptr<const Stretch>>;

// Something that can be lowered for any input types: a model, or the body of a loop.
// Given the same types and the same answers from the builder, it must do exactly the same.
class Function {
 public:
  virtual ~Function() = default;
  virtual std::vector<Value> lower(Builder& builder, std::span<const Value> inputs) const = 0;

  // A bit for each axis of that input which other runs may give another extent.
  virtual uint64_t varying_axes(size_t /*input*/) const { return ~uint64_t{0}; }
  // Fails unless it takes such inputs. It is not asked about those that a plan was found for.
  virtual void check(std::span<const Tensor* const> /*inputs*/) const {}
  // False if a run that fails may leave a sum half done in an input that is also its result.
  virtual bool keeps_inputs() const { return true; }
  // So many of its last results are meant to take the places of as many last inputs, in order.
  virtual size_t replaced_inputs() const { return 0; }
  // If there are any, a run takes them in turn, in place of `lower`.
  virtual std::span<const Stretches::value_type> stretches() const { return {}; }

  // Its plans are cached by this, since they may outlive its address.
  int64_t id = new_function_id();
};

// A part of a function that is lowered by itself, so that its plans depend only on what it reads.
// Otherwise each question to the data would multiply the plans of all that follows.
class Stretch : public Function {
 public:
  // Positions in a table whose first entries are the function's inputs. The last stretch has no
  // outputs: its results are the function's.
  std::vector<int32_t> inputs, outputs;
  std::vector<int32_t> readers;  // For each output, so many stretches on is the last that reads it.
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

  // Memory that may hold anything. It counts toward the limit until it is let go of.
  virtual std::shared_ptr<std::byte> allocate(int64_t bytes) { return allocate_charged(bytes); }

  // The next of the context's random numbers.
  virtual uint64_t random() = 0;

  // The strings of this run, and of its model.
  virtual StringTable& strings() = 0;
};

}  // namespace rabbet
