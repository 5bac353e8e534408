#include "formats/onnx/ports.h"

#include "base/allowance.h"

namespace rabbet::onnx {
namespace {

Sequence cut_into_parts(Value all, const Extents& layout) {
  Sequence sequence;
  Extent start = 0;
  for (size_t at = 0; at < layout.size();) {
    spend_nodes(2);
    const size_t end = at + 2 + int64_t{layout[at + 1]};
    Extents shape = layout.part(at + 1, end);
    shape[0] = layout[at];
    sequence.parts.push_back({reshape(slice(all, 0, start, count(shape)), shape), true});
    start += count(shape);
    at = end;
  }
  return sequence;
}

PortValues join_parts(Builder& builder, const Sequence& sequence, DType dtype) {
  Values vectors;
  Extents layout;
  for (const auto& [tensor, is_stack] : sequence.parts) {
    const Extents shape = tensor.shape().part(is_stack ? 1 : 0, tensor.rank());
    layout.insert(layout.end(), {is_stack ? tensor.dim(0) : Extent(1), std::ssize(shape)});
    layout.insert(layout.end(), shape.begin(), shape.end());
    vectors.push_back(reshape(tensor, {tensor.size()}));
  }
  return {vectors.empty() ? full(builder, dtype, {0}, 0) : concat(vectors, 0),
          extents_value(builder, std::move(layout))};
}

// skl2onnx declares doubles for trees over doubles, whose operators give floats.
Value as_declared(const TensorInfo& output, Value x) {
  if (output.dtype == DType::string && x.dtype() != kInterned)
    fail("output '{}' is declared to hold strings, but is {}", output.name, text(x.form()));
  return output.dtype == DType::f64 && x.dtype() == DType::f32 ? cast(x, DType::f64) : x;
}

}  // namespace

AnyValue from_port(const TensorInfo& input, PortValues port) {
  if (!port.first || input.kind == Tensor::Kind::array) return port.first;
  if (input.kind != Tensor::Kind::sequence) return AnyValue(Mapping{port.second, port.first});
  return AnyValue(cut_into_parts(port.first, need_extents(port.second)));
}

PortValues to_port(Builder& builder, const TensorInfo& output, const AnyValue& item) {
  using Kind = Tensor::Kind;
  const DType dtype = in_graph(output.dtype);
  const auto& [keys, values] = item.maps;
  if (output.kind == Kind::array && item.tensor)
    return {as_declared(output, item.tensor), output.is_optional ? integers(builder, {}) : Value()};
  if (output.kind == Kind::sequence && item.sequence)
    return join_parts(builder, *item.sequence, dtype);
  if (keys && output.kind == (values.rank() == 1 ? Kind::map : Kind::maps)) return {values, keys};
  if (output.is_optional && item.is_empty())
    return {full(builder, dtype, {0}, 0), integer_scalar(builder, 0)};
  refuse("output '{}' is not {}, as the file declares", output.name,
         output.kind == Kind::array ? "a tensor"
         : output.kind == Kind::map ? "a map"
                                    : "a sequence");
}

}  // namespace rabbet::onnx
