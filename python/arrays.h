// Tensors as NumPy arrays and back, without copying where the layout allows.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <rabbet/tensor.hpp>

namespace rabbet::python {

namespace nb = nanobind;

// Must be called before the rest. It is left to the first load, so that `import rabbet` is quick.
void import_numpy();

// Takes over what a call of Python's C API has given, or throws its error.
nb::object checked(void* result);

// Fails with a problem of the tensor `name`.
[[noreturn]] void reject(std::string_view name, const std::string& problem);

nb::object to_numpy(DType dtype);
nb::object dlpack_dtype(nb::dlpack::dtype type);
nb::dlpack::dtype to_dlpack(DType dtype);
// `name` is the tensor's, for messages.
DType to_dtype(nb::handle dtype, std::string_view name);

// An array that shares the tensor's memory and keeps it alive.
nb::object to_array(Tensor tensor);
nb::object copy_to_array(const Tensor& tensor);

// A caller's array, held in the dense form that the runtime takes for as long as this lives.
class Borrowed {
 public:
  // Lists and Python numbers take the declared type if it is of their kind.
  static Borrowed input(nb::handle value, const TensorInfo& info);
  static Borrowed output(nb::handle value, const TensorInfo& info);

  Tensor tensor() const;
  bool is_copy() const { return !dense_.is(array_); }
  // Brings what was written to `tensor()` into the caller's array, if that is not dense.
  void write_back() const;
  // Copies `value` in, if it is a dense array of the same type and shape. False if it is not.
  bool fill_from(nb::handle value) const;

 private:
  Borrowed(nb::object array, std::string_view name);
  explicit Borrowed(Tensor resident) : resident_(std::move(resident)) {}

  nb::object array_, dense_;
  DType dtype_ = DType::f32;
  Tensor resident_;  // Instead of an array.
};

}  // namespace rabbet::python
