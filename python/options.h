#pragma once

#include <nanobind/nanobind.h>

#include <rabbet/rabbet.hpp>

namespace rabbet::python {

struct PyOptions {
  Options options;
  nanobind::tuple operators;  // The Python objects behind `options.operators`.
};

// Whatever can run a Python operator holds it, in `operators`, and shows that to the collector.
template <class Self>
int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nanobind::inst_ready(self)) Py_VISIT(nanobind::inst_ptr<Self>(self)->operators.ptr());
  return 0;
}
template <class Self>
const PyType_Slot kHoldsOperators[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse<Self>)},
                                       {0, nullptr}};

}  // namespace rabbet::python
