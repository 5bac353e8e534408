#include "device.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include <rabbet/device.hpp>

#include "unlocked.h"

namespace rabbet::python {
namespace {

using namespace nb::literals;

struct PyMapping {
  Tensor tensor;
  std::unique_ptr<Mapping> mapping;
};

Tensor from_cuda(nb::handle value, std::string_view name) {
  constexpr int kLegacyDefaultStream = 1;  // Every run waits for it.
  const auto array = std::make_shared<nb::ndarray<>>();
  const nb::object capsule = value.attr("__dlpack__")("stream"_a = kLegacyDefaultStream);
  if (!nb::try_cast(capsule, *array, false)) {
    reject(name, "is not a DLPack tensor");
  }
  int64_t dense = 1;
  for (size_t axis = array->ndim(); axis-- > 0; dense *= array->shape_ptr()[axis]) {
    if (array->size() > 0 && array->shape(axis) > 1 && array->stride(axis) != dense) {
      reject(name, "is strided, but a tensor on a device must be contiguous");
    }
  }
  return import_cuda(
      "cuda:" + std::to_string(array->device_id()), to_dtype(dlpack_dtype(array->dtype()), name),
      Shape(array->shape_ptr(), array->shape_ptr() + array->ndim()), array->data(), array);
}

Tensor imported_array(std::string_view device, nb::handle array) {
  import_numpy();
  const auto release = [](Borrowed* borrowed) {
    const nb::gil_scoped_acquire locked;
    delete borrowed;
  };
  const std::shared_ptr<Borrowed> held(new Borrowed(Borrowed::output(array, {"array"})), release);
  if (held->is_copy()) reject("array", "is strided, but only contiguous memory can be imported");
  const Tensor host = held->tensor();
  return host.device() ? host
                       : import_host(device, {host.dtype(), host.shape(), host.data(), held});
}

DType dtype_named(nb::handle dtype) {
  import_numpy();
  return to_dtype(nb::module_::import_("numpy").attr("dtype")(dtype), "dtype");
}

// DLPack's kind of device, and the number.
std::pair<int, int> dlpack_device(const Tensor& tensor) {
  const std::string device = locate(tensor).device;
  if (device == "cpu") return {nb::device::cpu::value, 0};
  return {device.starts_with("cuda") ? nb::device::cuda::value : nb::device::opencl::value,
          std::stoi(device.substr(device.find(':') + 1))};
}

// Runs and copies have finished when they return, so the consumer's stream has nothing to wait for.
nb::object export_dlpack(nb::handle self, const nb::kwargs& options) {
  const auto& tensor = nb::cast<const Tensor&>(self);
  const auto [kind, number] = dlpack_device(tensor);
  if (kind == nb::device::opencl::value) {
    throw nb::buffer_error("a tensor on OpenCL has no address to export: use map() or numpy()");
  }
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  nb::ndarray<nb::array_api> array(locate(tensor).address, shape.size(), shape.data(), self,
                                   nullptr, to_dlpack(tensor.dtype()), kind, number);
  return array.cast(nb::rv_policy::reference).attr("__dlpack__")(**options);
}

}  // namespace

Tensor on_device(nb::handle value, std::string_view name) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  if (!nb::hasattr(value, "__dlpack_device__") ||
      nb::int_(value.attr("__dlpack_device__")()[0]).not_equal(nb::int_(nb::device::cuda::value))) {
    return {};
  }
  return from_cuda(value, name);
}

void bind_device(nb::module_& module) {
  module.def("check_device", check_device, nb::call_guard<Unlocked>());
  module.def(
      "synchronize_cuda",
      [](std::string_view device, uintptr_t stream) {
        synchronize_cuda(device, std::bit_cast<void*>(stream));
      },
      nb::call_guard<Unlocked>());

  nb::class_<PyMapping>(module, "Mapping")
      .def("__enter__",
           [](PyMapping& self) {
             self.mapping = std::make_unique<Mapping>(self.tensor);
             return to_array(self.mapping->host());
           })
      .def("__exit__", [](PyMapping& self, const nb::args&) {
        if (self.mapping) self.mapping->unmap();
      });

  nb::class_<Tensor>(module, "DeviceTensor",
                     "A tensor that a model on its device reads or writes where it lies.")
      .def_static(
          "upload",
          [](std::string_view device, nb::handle array) {
            import_numpy();
            return upload(device, Borrowed::input(array, {"array"}).tensor());
          },
          "device"_a, "array"_a, "A copy of an array in the device's own memory.")
      .def_static(
          "allocate_shared",
          [](std::string_view device, const Shape& shape, nb::handle dtype) {
            return allocate_shared(device, dtype_named(dtype), shape);
          },
          "device"_a, "shape"_a, "dtype"_a,
          "New memory, not initialised, of the kind that the device shares best with the host.")
      .def_static("import_host", imported_array, "device"_a, "array"_a,
                  "Lends an array's memory to the device. From then on, touch it only under `map`.")
      .def_static(
          "_at",
          [](std::string_view device, uintptr_t address, const Shape& shape, nb::handle dtype) {
            return import_cuda(device, dtype_named(dtype), shape, std::bit_cast<void*>(address));
          })
      .def_prop_ro(
          "_address",
          [](const Tensor& self) { return std::bit_cast<uintptr_t>(locate(self).address); })
      .def_prop_ro("device", [](const Tensor& self) { return locate(self).device; })
      .def(
          "numpy", [](const Tensor& self) { return to_array(download(self)); },
          "The elements, as an array on the host.")
      .def("__dlpack__", export_dlpack)
      .def("__dlpack_device__", dlpack_device)
      .def_prop_ro("shape", [](const Tensor& self) { return nb::tuple(nb::cast(self.shape())); })
      .def_prop_ro("dtype", [](const Tensor& self) { return to_numpy(self.dtype()); })
      .def(
          "map", [](const Tensor& self) { return PyMapping{self}; },
          "`with tensor.map() as array` gives the elements; the array is valid only in the block.");
}

}  // namespace rabbet::python
