#include "held_run.h"

#include <algorithm>

#include "interrupt.h"
#include "objects.h"

namespace rabbet::python {
namespace {

// The size of the list if it is not there.
size_t position_in(const std::vector<int64_t>& numbers, nb::handle number) {
  int64_t wanted = 0;
  if (!nb::try_cast(number, wanted)) return numbers.size();
  return std::ranges::find(numbers, wanted) - numbers.begin();
}

}  // namespace

HeldRun::HeldRun(Model model, std::vector<int64_t> inputs, const nb::list& arrays,
                 std::vector<int64_t> outputs)
    : model_(std::move(model)),
      input_numbers_(std::move(inputs)),
      output_numbers_(std::move(outputs)) {
  for (size_t i = 0; i < input_numbers_.size(); ++i) {
    arrays_.push_back(Borrowed::output(arrays[i], model_.inputs().at(i)));
    inputs_.push_back(arrays_.back().tensor());
  }
}

bool HeldRun::set(nb::handle number, nb::handle value) const {
  const size_t at = position_in(input_numbers_, number);
  return at < arrays_.size() && arrays_[at].fill_from(value);
}

void HeldRun::run() {
  std::vector<Tensor> results(output_numbers_.size());
  Interrupt::during([&] { model_.run(inputs_, results); });
  outputs_ = std::move(results);
}

nb::object HeldRun::output(nb::handle number, bool copy) const {
  const size_t at = position_in(output_numbers_, number);
  if (at >= outputs_.size()) return nb::none();
  return copy && outputs_[at].holds_numbers() ? copy_to_array(outputs_[at])
                                              : to_object(outputs_[at]);
}

}  // namespace rabbet::python
