#include "formats/onnx/write/weights.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/watch.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {
namespace {

// ONNX Runtime's kernels take the powers of two between these.
constexpr int64_t kSmallestBlock = 16, kLargestBlock = 256;
// The `accuracy_level` that lets MatMulNBits round its activations to int8.
constexpr int64_t kAccuracyOfBytes = 4;
// With fewer scales, they take less room than the node that would work them out.
constexpr size_t kLeastDerivedScales = 4;
// Of a bias, which must leave room for the sums in 32 bits.
constexpr double kMostSteps = 0x1p30;

int64_t axis_of(const Edition::Tensor& weights) {
  return normal_axis(weights.axis, std::ssize(weights.data.shape()));
}

Shape shape_of_scales(const Edition::Tensor& weights) {
  if (weights.block == 0)
    return weights.scales.size() == 1 ? Shape{} : Shape{std::ssize(weights.scales)};
  Shape shape = weights.data.shape();
  shape[axis_of(weights)] = ceil_div(shape[axis_of(weights)], weights.block);
  return shape;
}

// A matrix in blocks, as rows that the blocks lie along.
struct BlockRows {
  explicit BlockRows(const Edition::Tensor& weights)
      : is_transposed(axis_of(weights) == 0),
        rows(weights.data.shape()[is_transposed ? 1 : 0]),
        depth(weights.data.shape()[is_transposed ? 0 : 1]),
        blocks(depth / weights.block) {}

  // The stored position of an element, among rows of this length.
  int64_t at(int64_t row, int64_t column, int64_t length) const {
    return is_transposed ? column * rows + row : row * length + column;
  }

  bool is_transposed;
  int64_t rows, depth, blocks;
};

// Each code is stored 8 higher, and the first of two has a byte's low bits.
Tensor packed_codes(const Edition::Tensor& weights) {
  const BlockRows matrix(weights);
  Tensor packed(DType::u8, {matrix.rows, matrix.blocks, weights.block / 2});
  const std::span codes = weights.data.as<const uint8_t>();
  auto next = packed.as<uint8_t>().begin();
  for (int64_t row = 0; row < matrix.rows; ++row) {
    check_watch();
    const auto code = [&](int64_t k) { return (codes[matrix.at(row, k, matrix.depth)] + 8) & 15; };
    for (int64_t k = 0; k < matrix.depth; k += 2) *next++ = code(k) | code(k + 1) << 4;
  }
  return packed;
}

Tensor packed_scales(const Edition::Tensor& weights) {
  const BlockRows matrix(weights);
  Tensor packed(DType::f32, {matrix.rows, matrix.blocks});
  auto next = packed.as<float>().begin();
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t block = 0; block < matrix.blocks; ++block)
      *next++ = weights.scales[matrix.at(row, block, matrix.blocks)];
  }
  return packed;
}

bool is_transpose(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || bits_of(a.dtype()) < 8 || a.shape().size() != 2 ||
      b.shape() != Shape{a.shape()[1], a.shape()[0]})
    return false;
  const int64_t rows = a.shape()[0], columns = a.shape()[1];
  const auto at = [](const Tensor& matrix, int64_t i) {
    const size_t size = size_of(matrix.dtype());
    return Bytes(static_cast<const char*>(matrix.data()) + i * size, size);
  };
  for (int64_t row = 0; row < rows; ++row) {
    check_watch();
    for (int64_t column = 0; column < columns; ++column) {
      if (at(a, row * columns + column) != at(b, column * rows + row)) return false;
    }
  }
  return true;
}

// The edition outlives the tensor, which is only read.
Tensor plain_scales(const Edition::Tensor& weights) {
  return {DType::f32, {std::ssize(weights.scales)}, const_cast<float*>(weights.scales.data())};
}

}  // namespace

WeightEmitter::Stored WeightEmitter::store(const Weights& weights, Part part, const Shape& shape) {
  const auto initializer = [&](const Tensor& data) {
    return Stored{model_.graph.constant(data), data.shape()};
  };
  if (part == Part::scales) return initializer(plain_scales(weights).reshaped(shape));
  if (part == Part::packed_scales) return initializer(packed_scales(weights));
  if (part == Part::packed_codes) return initializer(packed_codes(weights));
  // A language model's table often is its last layer too.
  for (const auto& [key, other] : stored_) {
    if (key.second == Part::codes && !other.is_transposed &&
        is_transpose(key.first->data, weights.data))
      return {other.name, shape, true};
  }
  return initializer(weights.data);
}

Name WeightEmitter::stored(GraphProto& graph, const Weights& weights, Part part,
                           const Shape& shape) {
  const std::pair key(&weights, part);
  if (!stored_.contains(key)) stored_.emplace(key, store(weights, part, shape));
  const Stored& first = stored_.at(key);
  if (first.is_transposed) return graph.add("Transpose", {first.name});
  // ONNX Runtime fails to fuse a product with bytes from an outer graph. It folds a Reshape into
  // an initializer of the reader's own.
  const bool is_foreign =
      &graph != &model_.graph && weights.dtype == DType::i8 && weights.data.shape().size() == 2;
  return first.shape == shape && !is_foreign
             ? first.name
             : graph.add("Reshape", {first.name, graph.integers(shape)});
}

Name WeightEmitter::dequantized(GraphProto& graph, const Weights& weights, Name scales,
                                bool states_zeros) {
  constexpr int64_t kDefaultAxis = 1;
  NameList inputs{stored(graph, weights, Part::codes, weights.data.shape()), scales};
  if (weights.zero != 0 || states_zeros) {
    const Dims zeros(weights.scales.size(), weights.zero);
    inputs.push_back(
        model_.graph.constant(from_integers(weights.dtype, shape_of_scales(weights), zeros)));
  }
  std::vector<AttributeProto> attributes;
  const bool has_axis = weights.block > 0 || weights.scales.size() > 1;
  if (has_axis && axis_of(weights) != kDefaultAxis)
    attributes.push_back(AttributeProto::integer("axis", axis_of(weights)));
  if (weights.block > 0) attributes.push_back(AttributeProto::integer("block_size", weights.block));
  const bool is_old =
      weights.block == 0 && (bits_of(weights.dtype) == 8 || weights.dtype == DType::i32);
  opset = std::max(opset, !is_old ? kOpsetOfBlocks : has_axis ? kOpsetOfAxes : kOpsetOfCodes);
  return graph.add("DequantizeLinear", std::move(inputs), std::move(attributes));
}

Name WeightEmitter::reals(GraphProto& graph, const Weights& weights, bool states_zeros) {
  if (weights.scales.empty()) return stored(graph, weights, Part::codes, weights.data.shape());
  return dequantized(graph, weights, stored(graph, weights, Part::scales, shape_of_scales(weights)),
                     states_zeros);
}

// Its scales are the product of the other two. Runtimes fold that, so the file need not hold it.
Name WeightEmitter::bias(GraphProto& graph, const Weights& bias, const Weights& input,
                         const Weights& weights) {
  const float scale = input.scales[0];
  const auto is_derived = [&](float own, float of_weights) { return own == scale * of_weights; };
  if (weights.block > 0 || bias.scales.size() < kLeastDerivedScales ||
      !std::ranges::equal(bias.scales, weights.scales, is_derived))
    return reals(graph, bias);
  const Name scales = stored(graph, weights, Part::scales, shape_of_scales(weights));
  return dequantized(graph, bias,
                     graph.add("Mul", {scales, model_.graph.scalar(DType::f32, scale)}));
}

const Edition::Tensor* WeightEmitter::in_steps(const Weights& bias, const Weights& input,
                                               const Weights& weights) {
  if (bias.dtype != DType::f32 || std::ssize(weights.scales) != bias.data.size()) return nullptr;
  Weights whole{
      .like = -1, .dtype = DType::i32, .data = Tensor(DType::i32, bias.data.shape()), .axis = 0};
  for (size_t row = 0; row < weights.scales.size(); ++row) {
    const double step = whole.scales.emplace_back(input.scales[0] * weights.scales[row]);
    const double steps = std::nearbyint(bias.data.as<float>()[row] / step);
    if (!(std::abs(steps) <= kMostSteps)) return nullptr;
    whole.data.as<int32_t>()[row] = static_cast<int32_t>(steps);
  }
  return &biases_.emplace_back(std::move(whole));
}

bool WeightEmitter::has_blocks_along(const Weights& weights, int64_t axis) {
  const int64_t block = weights.block;
  return weights.dtype == DType::i4 && weights.data.shape().size() == 2 &&
         block >= kSmallestBlock && block <= kLargestBlock &&
         std::has_single_bit(static_cast<uint64_t>(block)) && axis_of(weights) == axis &&
         weights.data.shape()[axis] % block == 0;
}

void WeightEmitter::make_vendors(NodeProto& node, Bytes type, int64_t block) {
  node.type = type;
  node.domain = "com.microsoft";
  node.attributes = {AttributeProto::integer("block_size", block)};
  model_.opsets.require(node.domain, 1);
}

void WeightEmitter::multiply_by_blocks(GraphProto& graph, NodeProto& node, Name input,
                                       const Weights& weights) {
  const BlockRows matrix(weights);
  make_vendors(node, "MatMulNBits", weights.block);
  node.inputs = {
      input,
      stored(graph, weights, Part::packed_codes, {matrix.rows, matrix.blocks, weights.block / 2}),
      stored(graph, weights, Part::packed_scales, {matrix.rows, matrix.blocks})};
  node.attributes.push_back(AttributeProto::integer("K", matrix.depth));
  node.attributes.push_back(AttributeProto::integer("N", matrix.rows));
  node.attributes.push_back(AttributeProto::integer("bits", 4));
  node.attributes.push_back(AttributeProto::integer("accuracy_level", kAccuracyOfBytes));
}

bool WeightEmitter::has_coded_rows(const Weights& table) {
  if (table.block > 0) return has_blocks_along(table, 1);
  return table.dtype == DType::i8 && table.zero == 0 &&
         (table.scales.size() == 1 || axis_of(table) == 0);
}

void WeightEmitter::look_up(GraphProto& graph, NodeProto gather, const Weights& table) {
  const Name indices = gather.inputs[1], result = gather.outputs[0];
  if (table.block > 0) {
    const BlockRows matrix(table);
    make_vendors(gather, "GatherBlockQuantized", table.block);
    gather.inputs = {stored(graph, table, Part::packed_codes, {matrix.rows, matrix.depth / 2}),
                     indices,
                     stored(graph, table, Part::packed_scales, {matrix.rows, matrix.blocks})};
    return graph.nodes.push_back(std::move(gather));
  }
  const bool has_one_scale = table.scales.size() == 1;
  Shape column(has_one_scale ? 0 : table.data.shape().size(), 1);
  if (!has_one_scale) column[0] = std::ssize(table.scales);
  Name scales = stored(graph, table, Part::scales, column);
  if (!has_one_scale) scales = graph.add("Gather", {scales, indices});
  const Name codes = model_.names.fresh();
  gather.inputs[0] = stored(graph, table, Part::codes, table.data.shape());
  gather.outputs[0] = codes;
  graph.nodes.push_back(std::move(gather));
  graph.add("Mul", {graph.cast(codes, DType::f32), scales}, {}, result);
}

}  // namespace rabbet::onnx
