// A model's inputs and outputs as Python names them.
#pragma once

#include <rabbet/rabbet.hpp>

#include "arrays.h"
#include "interrupt.h"

namespace rabbet::python {

class Ports {
 public:
  explicit Ports(const Model& model);
  Ports(const std::vector<TensorInfo>& inputs, const std::vector<TensorInfo>& optional_inputs,
        const std::vector<TensorInfo>& outputs, const Model::Signature& entry);

  // Calls `run(inputs, outputs)` on the dicts' arrays without the GIL, and gives the outputs by
  // name.
  template <class Run>
  nb::dict call(nb::handle inputs, nb::handle out, Run run) const {
    BoundArrays bound = prepare(inputs, out);
    Interrupt::during([&] {
      run(std::span(bound.tensors).first(inputs_.infos.size()),
          std::span(bound.tensors).subspan(inputs_.infos.size()));
    });
    return finish(bound);
  }

  // One run's inputs by name, from a dict or, for a model of one input, from its value alone.
  // `held` is as for `from_object`.
  Tensors sample(nb::handle inputs, std::vector<Borrowed>& held) const;

  bool has_input(nb::handle name) const { return inputs_.positions.contains(name); }
  const TensorInfo& input(nb::handle name) const { return inputs_.infos[inputs_.position(name)]; }

 private:
  // The inputs, or the outputs.
  struct PortList {
    const char* role;
    std::vector<TensorInfo> infos;
    nb::dict positions;  // By tensor name and by signature name.

    PortList(const char* role, std::vector<TensorInfo> infos,
             std::span<const std::pair<std::string, size_t>> aliases);
    size_t position(nb::handle name) const;
  };
  // The caller's arrays, for one run.
  struct BoundArrays {
    std::vector<Tensor> tensors;  // The inputs, then the outputs.
    std::vector<Borrowed> borrowed;
    size_t input_count = 0;         // How many of `borrowed` are inputs.
    std::vector<nb::object> given;  // The caller's own outputs, by position; empty without `out`.
  };

  BoundArrays prepare(nb::handle inputs, nb::handle out) const;
  nb::dict finish(BoundArrays& bound) const;

  PortList inputs_, outputs_;
  size_t required_;  // How many of the inputs, which come first.
  std::vector<nb::str> output_names_;
};

// Names in a model are bytes, which need not be UTF-8.
nb::str to_text(std::string_view bytes);
nb::dict to_dict(const std::map<std::string, std::string>& texts);
// As `tensor_infos` in rabbet/_tensors.py takes them.
nb::list describe_tensors(const std::vector<TensorInfo>& infos);

}  // namespace rabbet::python
