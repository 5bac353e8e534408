// Operators written in Python.
#pragma once

#include <rabbet/rabbet.hpp>

#include "arrays.h"

namespace rabbet::python {

// From a `rabbet.Operator`. Its functions see copies, which they may keep.
Operator to_operator(nb::handle definition);

}  // namespace rabbet::python
