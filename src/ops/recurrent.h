// Recurrent layers over whole sequences, from the formula of one step.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

using States = std::vector<Value>;

// The next states of one sequence, from a row of x and its states, all of the shape [1,n]. It may
// do element-wise work on them, slice them, reduce them, multiply them by matrices, and look them
// up in tables. Whatever else it computes is computed once, before the first step.
using StepFormula = std::function<States(Value x, const States& states)>;

struct Recurrence {
  Value y;  // The first state after each step, [T,B,n].
  States last;
};

// One Recurrent primitive, for x[T,B,m] and the `first` states [B,n]. `lengths` may be absent.
// Halves are computed as float32.
Recurrence recur(Value x, const States& first, const StepFormula& step, bool reverse = false,
                 Value lengths = {});

}  // namespace rabbet
