#include "arrays.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <cstring>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include "base/dtype.h"
#include "device.h"

namespace rabbet::python {
namespace {

struct NumpyType {
  DType dtype;
  int number;
};

// NumPy's own types. The others come from ml_dtypes, by name.
constexpr NumpyType kNumpyTypes[] = {
    {DType::f32, NPY_FLOAT32}, {DType::f16, NPY_FLOAT16}, {DType::f64, NPY_FLOAT64},
    {DType::i8, NPY_INT8},     {DType::u8, NPY_UINT8},    {DType::i16, NPY_INT16},
    {DType::u16, NPY_UINT16},  {DType::i32, NPY_INT32},   {DType::u32, NPY_UINT32},
    {DType::i64, NPY_INT64},   {DType::u64, NPY_UINT64},  {DType::boolean, NPY_BOOL},
};

struct DlpackType {
  uint8_t code;  // DLPack's DLDataTypeCode.
  const char* name;
  bool sized = false;  // The name is to end in the number of bits.
};

constexpr DlpackType kDlpackTypes[] = {
    {0, "int", true},
    {1, "uint", true},
    {2, "float", true},
    {3, "opaque", true},
    {4, "bfloat", true},
    {5, "complex", true},
    {6, "bool"},
    {7, "float8_e3m4"},
    {8, "float8_e4m3"},
    {9, "float8_e4m3b11fnuz"},
    {10, "float8_e4m3fn"},
    {11, "float8_e4m3fnuz"},
    {12, "float8_e5m2"},
    {13, "float8_e5m2fnuz"},
    {14, "float8_e8m0fnu"},
};

PyArrayObject* raw(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

// NumPy's constructors take over a reference to the type.
PyArray_Descr* give(nb::object dtype) {
  return reinterpret_cast<PyArray_Descr*>(dtype.release().ptr());
}

nb::object named_dtype(std::string_view name) {
  try {
    return nb::module_::import_("numpy").attr("dtype")(name);
  } catch (const nb::python_error&) {
    const nb::object extra = nb::steal(PyImport_ImportModule("ml_dtypes"));
    if (extra) return nb::module_::import_("numpy").attr("dtype")(name);
    PyErr_Clear();
    throw Error(Error::Kind::unsupported,
                "NumPy has no type " + std::string(name) + " without the ml_dtypes package");
  }
}

// An array over `data`, which `owner` keeps alive.
template <class Owner>
nb::object array_over(void* data, nb::object dtype, std::span<const int64_t> shape,
                      const npy_intp* strides, int flags, std::unique_ptr<Owner> owner) {
  nb::object array = checked(PyArray_NewFromDescr(&PyArray_Type, give(std::move(dtype)),
                                                  static_cast<int>(shape.size()), shape.data(),
                                                  strides, data, flags, nullptr));
  nb::object base = checked(PyCapsule_New(owner.release(), nullptr, [](PyObject* capsule) {
    delete static_cast<Owner*>(PyCapsule_GetPointer(capsule, nullptr));
  }));
  if (PyArray_SetBaseObject(raw(array), base.release().ptr()) < 0) throw nb::python_error();
  return array;
}

std::string dlpack_type_name(nb::dlpack::dtype type) {
  if (type.lanes != 1 || type.bits < 8) return "void";
  for (const auto& [code, name, sized] : kDlpackTypes) {
    if (code == type.code) return name + (sized ? std::to_string(type.bits) : "");
  }
  return "void";
}

template <class... Access>
nb::object from_dlpack(nb::handle value, std::string_view name) {
  auto tensor = std::make_unique<nb::ndarray<Access...>>();
  constexpr bool kWritable = sizeof...(Access) == 0;
  if (!nb::try_cast(value, *tensor, false)) {
    value.attr("__dlpack__")();  // The producer knows best why it refuses.
    reject(name, kWritable ? "is read-only, but an output is written" : "is not a DLPack tensor");
  }
  if (tensor->device_type() != nb::device::cpu::value &&
      tensor->device_type() != nb::device::cuda_host::value) {
    reject(name, "is in the memory of a device, but host memory was expected");
  }
  std::vector<npy_intp> strides(tensor->ndim());
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    strides[axis] = tensor->stride(axis) * static_cast<npy_intp>(tensor->itemsize());
  }
  void* data = const_cast<void*>(static_cast<const void*>(tensor->data()));
  const std::span shape(tensor->shape_ptr(), tensor->ndim());
  nb::object dtype = dlpack_dtype(tensor->dtype());
  return array_over(data, std::move(dtype), shape, strides.data(),
                    kWritable ? NPY_ARRAY_WRITEABLE : 0, std::move(tensor));
}

// Puts the tensor's name on a failure of `convert`.
template <class Convert>
nb::object named(std::string_view name, Convert convert) {
  try {
    return convert();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    reject(name, std::string("cannot be used as an array: ") + nb::str(error.value()).c_str());
  }
}

nb::object from_python(nb::handle value, const TensorInfo& info) {
  if (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()) || PyLong_CheckExact(value.ptr()) ||
      PyFloat_CheckExact(value.ptr())) {
    return nb::module_::import_("rabbet._tensors")
        .attr("from_numbers")(value, to_numpy(info.dtype));
  }
  return checked(PyArray_FromAny(value.ptr(), nullptr, 0, 0, 0, nullptr));
}

}  // namespace

nb::object checked(void* result) {
  if (!result) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(result));
}

void reject(std::string_view name, const std::string& problem) {
  throw Error(Error::Kind::argument, "'" + std::string(name) + "' " + problem);
}

nb::object dlpack_dtype(nb::dlpack::dtype type) { return named_dtype(dlpack_type_name(type)); }

nb::dlpack::dtype to_dlpack(DType dtype) {
  for (const DlpackType& known : kDlpackTypes) {
    const nb::dlpack::dtype type{known.code, static_cast<uint8_t>(8 * size_of(dtype)), 1};
    if (dlpack_type_name(type) == name_of(dtype)) return type;
  }
  throw nb::buffer_error(("DLPack has no type " + std::string(name_of(dtype))).c_str());
}

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

nb::object to_numpy(DType dtype) {
  if (dtype == DType::string) return checked(PyArray_DescrFromType(NPY_OBJECT));
  for (const NumpyType& known : kNumpyTypes) {
    if (known.dtype == dtype) return checked(PyArray_DescrFromType(known.number));
  }
  return named_dtype(name_of(dtype));
}

DType to_dtype(nb::handle dtype, std::string_view name) {
  const int number = reinterpret_cast<PyArray_Descr*>(dtype.ptr())->type_num;
  for (const NumpyType& known : kNumpyTypes) {
    if (known.number == number) return known.dtype;
  }
  const std::string found = nb::str(dtype.attr("name")).c_str();
  for (int index = 0; index < kPublicDTypeCount; ++index) {
    if (name_of(static_cast<DType>(index)) == found) return static_cast<DType>(index);
  }
  reject(name, "has type " + found + ", but real numbers, integers or booleans were expected");
}

nb::object to_array(Tensor tensor) {
  auto owner = std::make_unique<Tensor>(std::move(tensor));
  const Tensor& held = *owner;
  return array_over(held.data(), to_numpy(held.dtype()), held.shape(), nullptr, NPY_ARRAY_WRITEABLE,
                    std::move(owner));
}

nb::object copy_to_array(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  nb::object array = checked(PyArray_NewFromDescr(&PyArray_Type, give(to_numpy(tensor.dtype())),
                                                  static_cast<int>(shape.size()), shape.data(),
                                                  nullptr, nullptr, 0, nullptr));
  std::copy_n(static_cast<const char*>(tensor.data()), tensor.bytes(), PyArray_BYTES(raw(array)));
  return array;
}

Borrowed::Borrowed(nb::object array, std::string_view name)
    : array_(std::move(array)),
      dense_(array_),
      dtype_(to_dtype(reinterpret_cast<PyObject*>(PyArray_DESCR(raw(array_))), name)) {
  if (PyArray_ISCARRAY_RO(raw(array_))) return;
  dense_ = checked(PyArray_FromArray(raw(array_), give(to_numpy(dtype_)), NPY_ARRAY_CARRAY_RO));
}

Borrowed Borrowed::input(nb::handle value, const TensorInfo& info) {
  if (PyArray_Check(value.ptr())) return {nb::borrow(value), info.name};
  if (Tensor resident = on_device(value, info.name)) return Borrowed(std::move(resident));
  return {named(info.name,
                [&] {
                  return nb::hasattr(value, "__dlpack__") ? from_dlpack<nb::ro>(value, info.name)
                                                          : from_python(value, info);
                }),
          info.name};
}

Borrowed Borrowed::output(nb::handle value, const TensorInfo& info) {
  if (info.dtype == DType::string)
    reject(info.name, "holds strings, which cannot be written in place");
  if (PyArray_Check(value.ptr())) {
    if (!PyArray_ISWRITEABLE(raw(value)))
      reject(info.name, "is read-only, but an output is written");
    return {nb::borrow(value), info.name};
  }
  if (Tensor resident = on_device(value, info.name)) return Borrowed(std::move(resident));
  if (nb::hasattr(value, "__dlpack__"))
    return {named(info.name, [&] { return from_dlpack<>(value, info.name); }), info.name};
  reject(info.name, "must be written to a NumPy array or a DLPack tensor, not to a " +
                        std::string(nb::inst_name(value).c_str()));
}

Tensor Borrowed::tensor() const {
  if (resident_) return resident_;
  const npy_intp* extents = PyArray_DIMS(raw(dense_));
  return {dtype_, Shape(extents, extents + PyArray_NDIM(raw(dense_))), PyArray_DATA(raw(dense_))};
}

void Borrowed::write_back() const {
  if (is_copy() && PyArray_CopyInto(raw(array_), raw(dense_)) < 0) throw nb::python_error();
}

bool Borrowed::fill_from(nb::handle value) const {
  if (resident_ || !PyArray_Check(value.ptr())) return false;
  PyArrayObject *const from = raw(value), *const to = raw(dense_);
  const auto extents = [](PyArrayObject* array) {
    return std::span(PyArray_DIMS(array), PyArray_NDIM(array));
  };
  if (PyArray_TYPE(from) != PyArray_TYPE(to) || !PyArray_ISCARRAY_RO(from) ||
      !std::ranges::equal(extents(from), extents(to))) {
    return false;
  }
  size_t bytes = size_of(dtype_);
  for (const npy_intp extent : extents(to)) bytes *= extent;
  std::memmove(PyArray_DATA(to), PyArray_DATA(from), bytes);
  return true;
}

}  // namespace rabbet::python
