#include "ir/evaluate.h"

#include <algorithm>

#include "base/error.h"
#include "base/watch.h"
#include "ir/cell.h"
#include "ir/plain/plain.h"
#include "ir/value_ops.h"

namespace rabbet {
namespace {

Graph decomposed(const Op& op, std::span<const Form> operands) {
  Builder builder;
  std::vector<Value> inputs;
  for (const Form& operand : operands) inputs.push_back(builder.input(operand));
  return builder.finish(decompose(op, inputs));
}

int64_t evaluation_bytes(const Graph& graph) {
  std::vector<int32_t> uses = count_uses(graph);
  int64_t live = 0, most = 0;
  for (const Node& node : graph.nodes) {
    most = std::max(most, live + evaluation_bytes(graph, node));
    for (const ValueId id : node.outputs) live += graph.type(id).bytes();
    for (const ValueId id : node.inputs) {
      if (--uses[id] == 0 && graph.producer(id) != nullptr) live -= graph.type(id).bytes();
    }
  }
  return most;
}

std::vector<Tensor> call(const HostCall& op, std::span<const Tensor> operands, Host* host) {
  if (host == nullptr) refuse("host code cannot run here");
  std::vector<Tensor> results = (*op.function)(*host, operands);
  if (results.size() != op.results.size())
    fail("expected {} results, found {}", op.results.size(), results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (type_of(results[i]) != op.results[i].present()) {
      fail("expected {} as result {}, found {}", text(op.results[i]), i, text(type_of(results[i])));
    }
  }
  return results;
}

template <class Visit>
void for_elements(const Tensor& tensor, const Visit& visit) {
  Pace pace;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    pace();
    visit(i);
  }
}

Tensor tensor_for(DType dtype, Shape shape, int64_t elements) {
  if (count(shape) != elements) fail("{} elements do not fill the shape {}", elements, text(shape));
  return {dtype, std::move(shape)};
}

}  // namespace

std::vector<Tensor> evaluate(const Op& op, std::span<const Tensor> operands, Host* host) {
  check_watch();
  if (const auto* host_call = std::get_if<HostCall>(&op)) return call(*host_call, operands, host);
  if (const auto* reshape = std::get_if<Reshape>(&op))
    return {operands[0].reshaped(reshape->shape)};
  if (std::holds_alternative<Again>(op)) return {operands[0]};
  SmallVector<Form> types(operands.size());
  SmallVector<const Form*> pointers(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) pointers[i] = &(types[i] = type_of(operands[i]));
  if (is_composite(op)) return evaluate(decomposed(op, types), operands);
  std::vector<Tensor> results;
  for (const Form& form : infer(op, pointers)) results.emplace_back(form.dtype, form.shape);
  if (results[0].size() == 0) return results;
  std::visit(
      [&](const auto& primitive) {
        if constexpr (requires { plain::run(primitive, operands, results); }) {
          plain::run(primitive, operands, results);
        }
      },
      op);
  return results;
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs, Host* host) {
  std::vector<Tensor> values(graph.values.size());
  std::vector<int32_t> uses = count_uses(graph);
  const auto take = [&](const ValueIds& ids) {
    std::vector<Tensor> tensors;
    for (const ValueId id : ids) {
      if (!values[id]) values[id] = graph.constant(id).load();
      tensors.push_back(values[id]);
      if (--uses[id] == 0) values[id] = {};
    }
    return tensors;
  };
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i]] = inputs[i];
  for (const Node& node : graph.nodes) {
    std::vector<Tensor> results = evaluate(node.op, take(node.inputs), host);
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = std::move(results[i]);
  }
  return take(graph.outputs);
}

// Beside the results, this follows the kernels in plain/, which widen to eight bytes what they sum.
int64_t evaluation_bytes(const Graph& graph, const Node& node) {
  constexpr int64_t kWide = sizeof(Scalar);
  SmallVector<Type> in;
  for (const ValueId id : node.inputs) in.push_back(graph.type(id));
  if (is_composite(node.op))
    return evaluation_bytes(decomposed(node.op, SmallVector<Form>(in.begin(), in.end())));
  int64_t bytes = 0;
  for (const ValueId id : node.outputs) bytes += graph.type(id).bytes();
  const Type& out = graph.type(node.outputs[0]);
  if (node.as<Map>()) {
    for (const Type& operand : in) {
      if (operand.size() > 1 && operand.shape != out.shape)
        bytes += Type{operand.dtype, out.shape}.bytes();
    }
  }
  if (node.as<MatMul>()) bytes += kWide * (in[0].size() + in[1].size());
  if (node.as<Conv>() || node.as<ConvTranspose>())
    bytes += kWide * (in[0].size() + 2 * in[1].size());
  if (const auto* recurrent = node.as<Recurrent>()) {
    for (const Cell::Line& line : recurrent->cell->lines) bytes += 2 * kWide * line.size;
  }
  if (node.as<Reduce>()) bytes += kWide * out.size();
  if (node.as<Gather>() || node.as<Scatter>()) bytes += kWide * in[1].size();
  if (const auto* top = node.as<TopK>()) bytes += 2 * kWide * in[0].shape[top->axis];
  if (const auto* resize = node.as<Resize>()) {
    Type partial = in[0];
    for (size_t i = 0; i + 1 < resize->axes.size(); ++i) {
      partial.shape[resize->axes[i]] = out.shape[resize->axes[i]];
      bytes += partial.bytes();
    }
  }
  return bytes;
}

Scalar element(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::f32) return {.real = tensor.as<float>()[index]};
  return load(tensor.dtype(),
              static_cast<const std::byte*>(tensor.data()) + index * size_of(tensor.dtype()));
}

void set_element(const Tensor& tensor, int64_t index, Scalar value) {
  store(tensor.dtype(), static_cast<std::byte*>(tensor.data()) + index * size_of(tensor.dtype()),
        value);
}

std::vector<double> to_reals(const Tensor& tensor) {
  std::vector<double> elements(tensor.size());
  for_elements(tensor, [&](int64_t i) { elements[i] = real(element(tensor, i), tensor.dtype()); });
  return elements;
}

Dims to_integers(const Tensor& tensor) {
  Dims elements(tensor.size());
  for_elements(tensor, [&](int64_t i) {
    elements[i] = convert(element(tensor, i), tensor.dtype(), DType::i64).whole;
  });
  return elements;
}

Tensor from_reals(DType dtype, Shape shape, std::span<const double> elements) {
  Tensor tensor = tensor_for(dtype, std::move(shape), std::ssize(elements));
  for_elements(tensor, [&](int64_t i) { set_element(tensor, i, scalar(elements[i], dtype)); });
  return tensor;
}

Tensor from_integers(DType dtype, Shape shape, std::span<const int64_t> elements) {
  Tensor tensor = tensor_for(dtype, std::move(shape), std::ssize(elements));
  for_elements(tensor, [&](int64_t i) {
    set_element(tensor, i, convert({.whole = elements[i]}, DType::i64, dtype));
  });
  return tensor;
}

int64_t checked_index(int64_t index, int64_t extent) {
  if (index < -extent || index >= extent) {
    fail(Error::Kind::argument, "index {} is out of range for an axis of {} elements", index,
         extent);
  }
  return index < 0 ? index + extent : index;
}

}  // namespace rabbet
