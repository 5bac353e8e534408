// A float product with quantized weights becomes a BlockMatMul, and a Gather from them decodes only
// the rows that it picks. Products of two quantized values have become integer forms before this.
#include <algorithm>

#include "ir/windows.h"
#include "passes/catalog.h"
#include "passes/quantized_matrix.h"

namespace rabbet {
namespace {

// Each matrix of a batch of weights becomes a kernel of its own.
constexpr int64_t kMostMatrices = 256;

Value last_two_swapped(Value x) { return move_axis(x, -1, -2); }

// x[...,K] times the transposed matrix that `w` is; absent if the backend has no kernel for it.
Value multiply_blocks(Value x, const QuantizedTensor& w, const PassOptions& options) {
  const std::optional<QuantizedMatrix> matrix = as_blocks(x.builder(), w);
  if (!matrix) return {};
  auto [weights, first_row, rows_alike] = *matrix;
  const int64_t rows = weights.bytes.dim(0);
  if (weights.scales && !weights.zeros && weights.group == 1 && weights.scales.dim(0) == 1) {
    // Scales that vary along the sum alone belong to x.
    x = x * cast(reshape(weights.scales, {weights.depth}), DType::f32);
    weights.scales = full(x.builder(), DType::f32, {1, 1}, 1);
    weights.group = weights.depth;
  }
  for (Value* parameter : {&weights.scales, &weights.zeros}) {
    if (!*parameter) continue;
    const Shape repeated{parameter->dim(0), rows_alike, parameter->dim(1)};
    const Value all = reshape(broadcast_to(unsqueeze(*parameter, 1), repeated), {-1, repeated[2]});
    *parameter = slice(all, 0, first_row, rows);
  }
  const Value y = block_matmul(x, weights, false);
  return y.producer() && options.keeps(y.builder().graph(), *y.producer()) ? y : Value();
}

// As MatMul, but with weights [...,N,K], of whose leading axes at most one has several matrices.
Value multiply_batch(Value x, const QuantizedTensor& w, const PassOptions& options) {
  const auto& [shape, strides, offset] = w.elements;
  const int64_t leading = std::ssize(shape) - 2, matrices = count(shape, 0, leading);
  const auto matrix = [&](int64_t start) {
    QuantizedTensor one = w;
    one.elements = {
        {shape.begin() + leading, shape.end()}, {strides.begin() + leading, strides.end()}, start};
    return one;
  };
  if (matrices == 1) return multiply_blocks(x, matrix(offset), options);
  const int64_t axis = std::ranges::find(shape, matrices) - shape.begin();
  if (axis >= leading || matrices > kMostMatrices) return {};
  std::vector<Value> products;
  for (int64_t i = 0; i < matrices; ++i) {
    const Value rows = x.dim(axis) == 1 ? x : slice(x, axis, i, 1);
    products.push_back(multiply_blocks(rows, matrix(offset + i * strides[axis]), options));
    if (!products.back()) return {};
  }
  return concat(products, axis);
}

Value product_of_blocks(Rewriter& rewriter, const Node& node, const PassOptions& options) {
  const Graph& graph = rewriter.graph();
  if (graph.dtype(node.outputs[0]) != DType::f32) return {};
  const ValueId a = node.inputs[0], b = node.inputs[1];
  if (std::optional<QuantizedTensor> w = find_quantized(graph, b); w && !graph.constant(a)) {
    Dims order = iota(std::ssize(w->elements.shape));
    std::swap(order.back(), order[order.size() - 2]);
    w->elements.follow(View::permutation(w->elements.shape, order));
    rewriter.begin(node, {a});
    return multiply_batch(rewriter[a], *w, options);
  }
  if (const std::optional<QuantizedTensor> w = find_quantized(graph, a); w && !graph.constant(b)) {
    rewriter.begin(node, {b});
    const Value y = multiply_batch(last_two_swapped(rewriter[b]), *w, options);
    return y ? last_two_swapped(y) : y;
  }
  return {};
}

// Only with scales in blocks. Other filters are mostly those of small networks over large images,
// where a Conv is faster and runs in bands.
Value convolution_of_blocks(Rewriter& rewriter, const Node& node, const PassOptions& options) {
  const Graph& graph = rewriter.graph();
  const ValueId x = node.inputs[0];
  if (graph.dtype(node.outputs[0]) != DType::f32 || graph.constant(x) ||
      node.as<Conv>()->groups != 1 || !is_pointwise(node.as<Conv>()->window))
    return {};
  std::optional<QuantizedTensor> w = find_quantized(graph, node.inputs[1]);
  const Shape& filters = graph.shape(node.inputs[1]);
  if (!w || !w->elements.follow(Reshape{{filters.front(), filters.back()}})) return {};
  rewriter.begin(node, {x});
  const Value y = multiply_blocks(rewriter[x], *w, options);
  return y && y.producer()->as<BlockMatMul>()->group < filters.back() ? y : Value();
}

// The rows that indices[m] name.
Value rows_of_blocks(const QuantizedMatrix& matrix, Value indices) {
  BlockWeights w = matrix.weights;
  const int64_t rows = w.bytes.dim(0);
  if (!w.scales || (matrix.rows_alike == 1 && w.scales.dim(0) == rows))
    return gather_blocks(w, indices);
  // Only the codes' own Gather is to fail on a bad index, and name it.
  const Value wide = cast(indices, DType::i64);
  const auto extent = static_cast<double>(rows);
  const Value row = clamp(where(wide < 0, wide + extent, wide), 0, extent - 1);
  const Value places =
      (row + static_cast<double>(matrix.first_row)) / static_cast<double>(matrix.rows_alike);
  w.bytes = gather(w.bytes, indices, 0);
  w.scales = gather(w.scales, places, 0);
  if (w.zeros) w.zeros = gather(w.zeros, places, 0);
  return decode_blocks(w);
}

Value lookup_in_blocks(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  std::optional<QuantizedTensor> table = find_quantized(graph, node.inputs[0]);
  if (!table) return {};
  // The gathered axis comes first, and all others are a row.
  const int64_t axis = node.as<Gather>()->axis;
  const Shape shape = table->elements.shape;
  Dims order = iota(std::ssize(shape));
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  const Around around(shape, axis);
  table->elements.follow(View::permutation(shape, order));
  if (!table->elements.follow(Reshape{{around.extent, around.outer * around.inner}})) return {};

  rewriter.begin(node, {node.inputs[1]});
  const std::optional<QuantizedMatrix> matrix = as_blocks(rewriter.builder(), *table);
  if (!matrix) return {};
  const Value indices = reshape(rewriter[node.inputs[1]], {-1});
  const Value rows = cast(rows_of_blocks(*matrix, indices), graph.dtype(node.outputs[0]));
  const Value apart = around.outer == 1
                          ? rows
                          : transpose(reshape(rows, {-1, around.outer, around.inner}), {1, 0, 2});
  return reshape(apart, graph.extents(node.outputs[0]));
}

}  // namespace

Graph form_blocks(Graph graph, const PassOptions& options) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    Value y;
    if (node.as<MatMul>()) y = product_of_blocks(rewriter, node, options);
    if (node.as<Conv>()) y = convolution_of_blocks(rewriter, node, options);
    if (node.as<Gather>()) y = lookup_in_blocks(rewriter, node);
    if (y) rewriter.set(node.outputs[0], y);
  }
  return rewriter.patch(std::move(graph));
}

}  // namespace rabbet
