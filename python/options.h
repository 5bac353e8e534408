#pragma once

#include <nanobind/nanobind.h>

#include <rabbet/rabbet.hpp>

namespace rabbet::python {

struct PyOptions {
  Options options;
  nanobind::tuple operators;  // The Python objects behind `options.operators`.
};

}  // namespace rabbet::python
