#include "operators.h"

#include <nanobind/stl/vector.h>

#include "callback.h"
#include "objects.h"
#include "ports.h"

namespace rabbet::python {
namespace {

// A copy of a tensor that has data; else its type and shape; None for an absent one.
nb::object describe(const Tensor& tensor) {
  if (!tensor) return nb::none();
  if (tensor.data() || tensor.size() == 0) return to_object(tensor).attr("copy")();
  return nb::make_tuple(to_numpy(tensor.dtype()), tensor.shape());
}

nb::list describe(std::span<const Tensor> tensors) {
  nb::list described;
  for (const Tensor& tensor : tensors) described.append(describe(tensor));
  return described;
}

nb::dict describe(const Tensors& tensors) {
  nb::dict described;
  for (const auto& [name, tensor] : tensors) described[to_text(name)] = describe(tensor);
  return described;
}

}  // namespace

Operator to_operator(nb::handle definition) {
  const auto shapes = [definition](std::span<const Tensor> inputs, const Tensors& attributes) {
    return in_python([&] {
      std::vector<TensorType> types;
      for (nb::handle type : definition.attr("_infer")(describe(inputs), describe(attributes))) {
        const nb::object dtype = type[0];
        const bool is_text = dtype.equal(to_numpy(DType::string));
        types.push_back(
            {is_text ? DType::string : to_dtype(dtype, "an output"), nb::cast<Shape>(type[1])});
      }
      return types;
    });
  };
  const auto kernel = [definition](std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                                   const Tensors& attributes) {
    in_python([&] {
      nb::list targets;
      for (const Tensor& output : outputs) targets.append(to_object(output));
      definition.attr("_fill")(describe(inputs), targets, describe(attributes));
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (outputs[i].holds_numbers()) continue;
        const Tensor strings = to_strings(targets[i], "an output");
        std::ranges::move(strings.as<std::string>(), outputs[i].as<std::string>().begin());
      }
    });
  };
  return {shapes, kernel};
}

}  // namespace rabbet::python
