// The trainer. rabbet/_train.py gives it its public form.
#pragma once

#include "arrays.h"

namespace rabbet::python {

void bind_trainer(nb::module_& module);

}  // namespace rabbet::python
