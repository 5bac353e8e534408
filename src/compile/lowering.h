// Makes the segments that a run lacks.
#pragma once

#include "compile/compiler.h"

namespace rabbet {

// The run that lowering serves. Only running can answer a question to the data, so the two take
// turns.
class RunSoFar {
 public:
  // The segments that it has reached.
  virtual Path path() const = 0;
  // The function's inputs, and then what those segments have made. An input may be no tensor.
  virtual std::span<const Tensor* const> slots() const = 0;
  // A slot's elements in host memory, until the run goes on.
  virtual const Tensor& on_host(Slot slot) = 0;
  // For the segment that comes next.
  virtual Beside beside() const = 0;
  // Takes that segment and, unless it is the last, runs it.
  virtual void advance(const std::shared_ptr<Segment>& segment) = 0;

 protected:
  ~RunSoFar() = default;
};

// Lowers the function from the start: the questions that the run has passed get their answers
// again, and each new one ends a segment. Leaves the run at its last segment.
void lower_rest(const Function& function, size_t input_count, Compiler& compiler, RunSoFar& run);

}  // namespace rabbet
