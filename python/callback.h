// Calls from the runtime back into Python.
#pragma once

#include <nanobind/nanobind.h>

#include "interrupt.h"

namespace rabbet::python {

namespace nb = nanobind;

// What Python raises becomes an Error, which the runtime may add to, keep, or pass between threads.
template <class Body>
auto in_python(Body body) {
  const nb::gil_scoped_acquire locked;
  try {
    return body();
  } catch (const nb::python_error& error) {
    if (nb::cast<bool>(
            nb::module_::import_("rabbet._interrupts").attr("is_interrupt")(error.value()))) {
      Interrupt::raise_later(std::current_exception());
      throw Error(Error::Kind::cancelled, "the run was interrupted");
    }
    throw Error(Error::Kind::argument, error.what());
  }
}

}  // namespace rabbet::python
