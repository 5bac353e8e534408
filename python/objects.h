// Strings, sequences and maps as Python's own objects. These are copied, but their arrays are not.
#pragma once

#include "arrays.h"

namespace rabbet::python {

// Appends to `held` what must live for as long as the result is used. None gives no tensor.
Tensor from_object(nb::handle value, const TensorInfo& info, std::vector<Borrowed>& held);
// An array, an array of `str`, a list, a dict, a list of dicts, or None.
nb::object to_object(Tensor tensor);

// Anything that NumPy makes an array of, whose elements are `str` or `bytes`.
Tensor to_strings(nb::handle value, std::string_view name);

}  // namespace rabbet::python
