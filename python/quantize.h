// The quantizer. rabbet/_quantize.py gives it its public form.
#pragma once

#include "arrays.h"

namespace rabbet::python {

void bind_quantize(nb::module_& module);

}  // namespace rabbet::python
