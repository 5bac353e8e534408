// Language models. rabbet/_language.py gives them their public form.
#pragma once

#include "arrays.h"

namespace rabbet::python {

void bind_language(nb::module_& module);

}  // namespace rabbet::python
