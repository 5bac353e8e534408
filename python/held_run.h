// A model with inputs and outputs that stay from run to run, as LiteRT's interface has them. A
// small model's run takes less time than finding and wrapping its arrays would.
#pragma once

#include <rabbet/rabbet.hpp>

#include "arrays.h"

namespace rabbet::python {

// Tensors go by numbers of the caller's choice.
class HeldRun {
 public:
  // `arrays` has a dense array for each of the inputs, which is read and written where it lies.
  HeldRun(Model model, std::vector<int64_t> inputs, const nb::list& arrays,
          std::vector<int64_t> outputs);

  // False, and nothing happens, unless `value` is a dense array just like that input.
  bool set(nb::handle number, nb::handle value) const;
  void run();
  // The last run's output, or None if there is none.
  nb::object output(nb::handle number, bool copy) const;

 private:
  Model model_;
  std::vector<int64_t> input_numbers_, output_numbers_;
  std::vector<Borrowed> arrays_;
  std::vector<Tensor> inputs_, outputs_;
};

}  // namespace rabbet::python
