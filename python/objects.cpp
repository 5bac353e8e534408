#include "objects.h"

#include <nanobind/stl/vector.h>

namespace rabbet::python {
namespace {

// Bytes that are not UTF-8 come back as they were given.
constexpr const char* kLossless = "surrogateescape";

nb::object object_array(nb::handle value) {
  return nb::module_::import_("numpy").attr("asarray")(value, to_numpy(DType::string));
}

nb::object from_strings(const Tensor& strings) {
  nb::list texts;
  for (const std::string& text : strings.as<const std::string>())
    texts.append(checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), kLossless)));
  return object_array(texts).attr("reshape")(strings.shape());
}

nb::list flat_list(const Tensor& array) {
  return nb::list(to_object(array.reshaped({array.size()})).attr("tolist")());
}

nb::object to_maps(const Tensor& tensor) {
  const Tensor& all = tensor.items()[1];
  const nb::list keys = flat_list(tensor.items()[0]), values = flat_list(all);
  const size_t size = keys.size(), rows = tensor.kind() == Tensor::Kind::map ? 1 : all.shape()[0];
  nb::list maps;
  for (size_t row = 0; row < rows; ++row) {
    nb::dict map;
    for (size_t i = 0; i < size; ++i) map[keys[i]] = values[row * size + i];
    maps.append(map);
  }
  return tensor.kind() == Tensor::Kind::map ? nb::object(maps[0]) : maps;
}

Tensor from_array(nb::handle value, const TensorInfo& info, std::vector<Borrowed>& held) {
  if (info.dtype == DType::string) return to_strings(value, info.name);
  return held.emplace_back(Borrowed::input(value, info)).tensor();
}

[[noreturn]] void reject_kind(nb::handle value, const TensorInfo& info, const char* expected) {
  reject(info.name, std::string("must be ") + expected + ", not a " + nb::inst_name(value).c_str());
}

Tensor from_maps(const nb::list& maps, const TensorInfo& info, std::vector<Borrowed>& held) {
  nb::list keys, values;
  for (const nb::handle map : maps) {
    if (!nb::hasattr(map, "keys"))
      reject_kind(map, info, info.kind == Tensor::Kind::map ? "a dict" : "a list of dicts");
    if (map.is(maps[0])) keys = nb::list(map.attr("keys")());
    if (!map.attr("keys")().equal(maps[0].attr("keys")()))
      reject(info.name, "must have the same keys in each dict");
    for (const nb::handle key : keys) values.append(map[key]);
  }
  const auto size = static_cast<int64_t>(keys.size()), rows = static_cast<int64_t>(maps.size());
  const Tensor all = from_array(values, {info.name, info.dtype}, held);
  if (all.size() != rows * size) reject(info.name, "must have one value for each key, not a list");
  return Tensor::map(
      from_array(keys, {info.name, info.key_dtype}, held),
      all.reshaped(info.kind == Tensor::Kind::map ? Shape{size} : Shape{rows, size}));
}

}  // namespace

Tensor to_strings(nb::handle value, std::string_view name) {
  const nb::object array = object_array(value);
  Tensor strings(DType::string, nb::cast<Shape>(array.attr("shape")));
  auto* next = static_cast<std::string*>(strings.data());
  for (const nb::handle text : array.attr("flat")) {
    const bool is_text = PyUnicode_Check(text.ptr());
    if (!is_text && !PyBytes_Check(text.ptr()))
      reject(name, std::string("must hold strings, but holds ") + nb::repr(text).c_str());
    const auto bytes = nb::borrow<nb::bytes>(
        is_text ? checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", kLossless))
                : nb::borrow(text));
    next++->assign(bytes.c_str(), bytes.size());
  }
  return strings;
}

Tensor from_object(nb::handle value, const TensorInfo& info, std::vector<Borrowed>& held) {
  if (value.is_none()) return {};
  if (info.kind == Tensor::Kind::array) return from_array(value, info, held);
  if (info.kind == Tensor::Kind::map) return from_maps(nb::list(nb::make_tuple(value)), info, held);
  if (!PyList_Check(value.ptr()) && !PyTuple_Check(value.ptr())) reject_kind(value, info, "a list");
  if (info.kind == Tensor::Kind::maps) return from_maps(nb::list(value), info, held);
  std::vector<Tensor> elements;
  for (const nb::handle element : value)
    elements.push_back(from_array(element, {info.name, info.dtype}, held));
  return Tensor::sequence(info.dtype, std::move(elements));
}

nb::object to_object(Tensor tensor) {
  if (!tensor) return nb::none();
  if (tensor.holds_numbers()) return to_array(std::move(tensor));
  if (tensor.kind() == Tensor::Kind::array) return from_strings(tensor);
  if (tensor.kind() != Tensor::Kind::sequence) return to_maps(tensor);
  nb::list elements;
  for (const Tensor& element : tensor.items()) elements.append(to_object(element));
  return elements;
}

}  // namespace rabbet::python
