#include "ports.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "objects.h"

namespace rabbet::python {
namespace {

std::vector<TensorInfo> all_inputs(std::vector<TensorInfo> infos,
                                   const std::vector<TensorInfo>& optional) {
  infos.insert(infos.end(), optional.begin(), optional.end());
  return infos;
}

nb::dict as_dict(nb::handle mapping, const char* role) {
  if (PyDict_Check(mapping.ptr())) return nb::borrow<nb::dict>(mapping);
  if (!nb::hasattr(mapping, "keys")) {
    throw Error(Error::Kind::argument, std::string("expected a dict of arrays by ") + role +
                                           " name, found a " + nb::inst_name(mapping).c_str());
  }
  nb::dict copy;
  copy.update(mapping);
  return copy;
}

}  // namespace

nb::str to_text(std::string_view bytes) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "backslashreplace"));
}

nb::dict to_dict(const std::map<std::string, std::string>& texts) {
  nb::dict dict;
  for (const auto& [key, value] : texts) dict[to_text(key)] = to_text(value);
  return dict;
}

nb::list describe_tensors(const std::vector<TensorInfo>& infos) {
  nb::list described;
  for (const TensorInfo& info : infos) {
    nb::list shape;
    for (const auto& [extent, name] : info.shape) {
      shape.append(extent >= 0    ? nb::int_(extent)
                   : name.empty() ? nb::object(nb::none())
                                  : to_text(name));
    }
    const auto& [scales, zero_points, axis] = info.quantization;
    described.append(nb::make_tuple(
        to_text(info.name), to_numpy(info.dtype), info.has_rank ? nb::object(shape) : nb::none(),
        nb::make_tuple(scales, zero_points, axis), info.stored_shape, name_of(info.kind),
        to_numpy(info.key_dtype), info.is_optional));
  }
  return described;
}

Ports::PortList::PortList(const char* role, std::vector<TensorInfo> infos,
                          std::span<const std::pair<std::string, size_t>> aliases)
    : role(role), infos(std::move(infos)) {
  for (const auto& [name, position] : aliases) positions[to_text(name)] = position;
  // Of two outputs with one name, the last is the one that a dict keeps.
  for (size_t i = 0; i < this->infos.size(); ++i) positions[to_text(this->infos[i].name)] = i;
}

size_t Ports::PortList::position(nb::handle name) const {
  if (PyObject* found = PyDict_GetItem(positions.ptr(), name.ptr())) return PyLong_AsSize_t(found);
  constexpr size_t kMostListed = 16;  // Keeps the message readable.
  std::string known;
  for (size_t i = 0; i < std::min(infos.size(), kMostListed); ++i) {
    known += (i ? ", '" : "'") + infos[i].name + "'";
  }
  if (infos.size() > kMostListed) known += ", ...";
  throw Error(Error::Kind::argument, std::string("the model has no ") + role + " " +
                                         nb::repr(name).c_str() + "; it has " +
                                         (known.empty() ? "none" : known));
}

Ports::Ports(const Model& model)
    : Ports(model.inputs(), model.optional_inputs(), model.outputs(),
            model.signatures().empty() ? Model::Signature{} : model.signatures().front()) {}

Ports::Ports(const std::vector<TensorInfo>& inputs, const std::vector<TensorInfo>& optional_inputs,
             const std::vector<TensorInfo>& outputs, const Model::Signature& entry)
    : inputs_("input", all_inputs(inputs, optional_inputs), entry.inputs),
      outputs_("output", outputs, entry.outputs),
      required_(inputs.size()) {
  for (const TensorInfo& info : outputs_.infos) output_names_.push_back(to_text(info.name));
}

Ports::BoundArrays Ports::prepare(nb::handle inputs, nb::handle out) const {
  BoundArrays bound{std::vector<Tensor>(inputs_.infos.size() + outputs_.infos.size())};
  const auto bind = [&](size_t slot, const TensorInfo& info, Tensor tensor) {
    if (bound.tensors[slot]) {
      throw Error(Error::Kind::argument, "'" + info.name + "' is given under two of its names");
    }
    bound.tensors[slot] = std::move(tensor);
  };
  const nb::dict feeds = as_dict(inputs, inputs_.role);
  bound.borrowed.reserve(feeds.size());
  for (auto [name, value] : feeds) {
    const size_t at = inputs_.position(name);
    bind(at, inputs_.infos[at], from_object(value, inputs_.infos[at], bound.borrowed));
  }
  bound.input_count = bound.borrowed.size();
  if (out.is_none()) return bound;
  bound.given.resize(outputs_.infos.size());
  const nb::dict targets = as_dict(out, outputs_.role);
  for (auto [name, value] : targets) {
    const size_t at = outputs_.position(name);
    bind(inputs_.infos.size() + at, outputs_.infos[at],
         bound.borrowed.emplace_back(Borrowed::output(value, outputs_.infos[at])).tensor());
    bound.given[at] = nb::borrow(value);
  }
  return bound;
}

Tensors Ports::sample(nb::handle inputs, std::vector<Borrowed>& held) const {
  nb::dict feeds;
  if (required_ == 1 && !nb::hasattr(inputs, "keys")) {
    feeds[to_text(inputs_.infos[0].name)] = inputs;
  } else {
    feeds = as_dict(inputs, inputs_.role);
  }
  BoundArrays bound = prepare(feeds, nb::none());
  held = std::move(bound.borrowed);
  Tensors named;
  for (size_t i = 0; i < inputs_.infos.size(); ++i) {
    if (bound.tensors[i]) named[inputs_.infos[i].name] = std::move(bound.tensors[i]);
  }
  return named;
}

nb::dict Ports::finish(BoundArrays& bound) const {
  for (const Borrowed& array : std::span(bound.borrowed).subspan(bound.input_count))
    array.write_back();
  nb::dict results;
  for (size_t i = 0; i < output_names_.size(); ++i) {
    const nb::object array = !bound.given.empty() && bound.given[i]
                                 ? bound.given[i]
                                 : to_object(std::move(bound.tensors[inputs_.infos.size() + i]));
    if (PyDict_SetItem(results.ptr(), output_names_[i].ptr(), array.ptr()) < 0) {
      throw nb::python_error();
    }
  }
  return results;
}

}  // namespace rabbet::python
