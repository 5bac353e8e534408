// Tensors on a GPU: our own, and other libraries' through DLPack.
#pragma once

#include "arrays.h"

namespace rabbet::python {

// No tensor if `value` is neither a DeviceTensor nor in CUDA memory.
Tensor on_device(nb::handle value, std::string_view name);

void bind_device(nb::module_& module);

}  // namespace rabbet::python
