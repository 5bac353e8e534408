// Makes the segments that a run lacks.
#pragma once

#include "compile/compiler.h"

namespace rabbet {

// The run that lowering serves. Only running can answer a question to the data, so the two take
// turns.
class RunSoFar {
 public:
  // The segments of this function, or stretch, that it has reached.
  virtual Path own_path() const = 0;
  // The function's inputs, and then what those segments have made. An input may be no tensor.
  virtual std::span<const Tensor* const> slots() const = 0;
  // A slot's elements in host memory, until the run goes on.
  virtual const Tensor& on_host(Slot slot) = 0;
  // For the segment that comes next.
  virtual Beside beside() const = 0;
  // Takes that segment and, unless it gives the results, runs it.
  virtual void advance(const std::shared_ptr<Segment>& segment, Outline& outline) = 0;

 protected:
  ~RunSoFar() = default;
};

// Lowers the function from the start: the questions that the run has passed get their answers
// again, and each new one ends a segment. Leaves the run at the function's last segment. That is a
// pause if there are `readers`: for each result, how many more stretches read it.
void lower_rest(const Function& function, std::span<const Sight> inputs,
                std::optional<std::span<const int32_t>> readers, Compiler& compiler, RunSoFar& run);

}  // namespace rabbet
