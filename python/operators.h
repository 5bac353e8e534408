// Operators written in Python.
#pragma once

#include <rabbet/rabbet.hpp>

#include "arrays.h"

namespace rabbet::python {

// From a `rabbet.Operator`. Its functions see copies, which they may keep. The result only borrows
// `definition`: the collector could not see a reference that the runtime held.
Operator to_operator(nb::handle definition);

}  // namespace rabbet::python
