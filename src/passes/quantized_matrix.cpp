#include "passes/quantized_matrix.h"

#include <algorithm>
#include <utility>

#include "ir/evaluate.h"
#include "ir/narrow.h"

namespace rabbet {
namespace {

// Keeps matching linear in the size of the graph.
constexpr size_t kMostMoves = 16;

bool casts_floats(const Node& node) {
  const auto* map = node.as<Map>();
  const auto fits = [](const Instruction& step) {
    return (step.opcode == Opcode::input || step.opcode == Opcode::cast) &&
           (step.dtype == DType::f32 || step.dtype == DType::f16 || step.dtype == DType::bf16);
  };
  return map != nullptr && node.inputs.size() == 1 && std::ranges::all_of(map->program.code, fits);
}

bool only_views(const Constant& constant) {
  return std::get_if<View>(constant.op()) != nullptr ||
         std::get_if<Reshape>(constant.op()) != nullptr;
}

using Moves = SmallVector<const Op*>;  // From the last.

// The constant that `constant` is a view of. Adds the moves between them.
Constant viewed_constant(const Constant& constant, Moves& moves) {
  if (!only_views(constant)) return constant;
  moves.push_back(constant.op());
  return viewed_constant(constant.operands()[0], moves);
}

std::optional<Addresses> addresses_after(const Shape& shape, const Moves& moves) {
  Addresses addresses{shape, dense_strides(shape)};
  for (size_t i = moves.size(); i-- > 0;) {
    if (!addresses.follow(*moves[i])) return {};
  }
  return addresses;
}

// A matrix as a rectangle in a dense one, which has its axes in the same order or `transposed`.
struct Rectangle {
  Shape dense, shape;
  Dims starts;  // As `shape`, along the matrix's own axes.
  bool transposed;

  Value turned(Value x) const { return transposed ? transpose(x, {1, 0}) : x; }
  Value cut_from(Value x) const {
    return slice(slice(turned(x), 0, starts[0], shape[0]), 1, starts[1], shape[1]);
  }
};

std::optional<Rectangle> rectangle_of(const Addresses& matrix, int64_t elements) {
  const bool transposed = matrix.strides[1] != 1;
  const size_t inner = transposed ? 0 : 1, outer = 1 - inner;
  const int64_t pitch = matrix.strides[outer];
  if (matrix.strides[inner] != 1 || pitch <= 0 || elements % pitch != 0 ||
      matrix.offset % pitch + matrix.shape[inner] > pitch)
    return {};
  Dims starts(2);
  starts[outer] = matrix.offset / pitch;
  starts[inner] = matrix.offset % pitch;
  return Rectangle{{elements / pitch, pitch}, matrix.shape, starts, transposed};
}

// Without the padding that fills a last block, if the rectangle does not reach into it.
Value codes_in(const Rectangle& rectangle, Value codes) {
  const Constant* source = &codes.constant();
  while (std::get_if<Reshape>(source->op()) != nullptr) source = source->operands().data();
  const auto* padding = std::get_if<Pad>(source->op());
  if (padding != nullptr && source->type().shape == rectangle.dense && padding->before == Dims(2)) {
    const Value inner = codes.builder().constant(source->operands()[0]);
    const Shape room = rectangle.turned(inner).shape();
    const auto fits = [&](size_t i) { return rectangle.starts[i] + rectangle.shape[i] <= room[i]; };
    if (fits(0) && fits(1)) return rectangle.cut_from(inner);
  }
  return rectangle.cut_from(reshape(codes, rectangle.dense));
}

// The file's own bytes, if the rows of codes[N,K] are runs of its blocks.
std::optional<BlockWeights> packed_rows(Value codes) {
  Moves moves;
  const Constant source = viewed_constant(codes.constant(), moves);
  const BlockFormat* format = source.block_format();
  const auto addresses = format ? addresses_after(source.type().shape, moves) : std::nullopt;
  auto rows = addresses ? rectangle_of(*addresses, source.type().size()) : std::nullopt;
  if (!rows || rows->transposed || rows->dense[1] % format->values != 0 ||
      rows->starts[1] % format->values != 0)
    return {};
  for (int64_t* columns : {&rows->dense[1], &rows->starts[1], &rows->shape[1]})
    *columns = ceil_div(*columns, format->values) * format->bytes;
  const Value bytes = reshape(codes.builder().constant(source.block_bytes()), rows->dense);
  return BlockWeights{format, rows->cut_from(bytes), codes.dim(1)};
}

// Integers in a byte each, of which fewer bits may matter than their type has.
BlockWeights unpacked_rows(Value codes) {
  Moves moves;
  const BlockFormat* format = viewed_constant(codes.constant(), moves).block_format();
  const int64_t bits = format ? format->code_bits() : bits_of(codes.dtype());
  const bool has_sign = format ? format->code_bias.flip != 0 : is_signed(codes.dtype());
  return {&bare_codes(bits, has_sign, false), codes, codes.dim(1)};
}

// Zero points for each block are not read, since this runs for each new shape.
bool is_absent(const Constant& zero, const Shape& matrix) {
  if (zero.type().size() > std::max(matrix[0], matrix[1])) return false;
  return std::ranges::all_of(to_integers(zero.load()), [](int64_t z) { return z == 0; });
}

// Sets the scales and zero points, and how many rows and columns share each.
bool add_parameters(QuantizedMatrix& matrix, const QuantizedTensor& tensor, const Rectangle& at) {
  const Constant zero = is_absent(tensor.zero, at.shape) ? Constant() : tensor.zero;
  const auto varies = [&](size_t axis) {
    return tensor.scale.type().shape[axis] != 1 || (zero && zero.type().shape[axis] != 1);
  };
  // Each side of the dense matrix is some of the codes' axes, of which the last few share a scale.
  Shape coarse = tensor.codes.type().shape;
  Dims alike{1, 1};
  size_t axis = coarse.size();
  for (const size_t side : {1, 0}) {
    bool shared = true;
    int64_t extent = 1;
    while (extent < at.dense[side]) {
      extent *= coarse[--axis];
      shared = shared && !varies(axis);
      if (shared) alike[side] *= std::exchange(coarse[axis], 1);
    }
    if (extent != at.dense[side]) return false;
  }
  BlockWeights& w = matrix.weights;
  const int64_t group = alike[at.transposed ? 0 : 1], start = at.starts[1];
  if (start % group != 0 && start % group + w.depth > group) return false;
  const auto shaped = [&](const Constant& parameter) {
    const Value all = broadcast_to(w.bytes.builder().constant(parameter), coarse);
    const Value rows = at.turned(reshape(all, {at.dense[0] / alike[0], at.dense[1] / alike[1]}));
    return slice(rows, 1, start / group, ceil_div(w.depth, group));
  };
  w.scales = shaped(narrow_source(tensor.scale));
  if (zero) w.zeros = shaped(zero);
  w.group = std::min(group, w.depth);
  matrix.first_row = at.starts[0];
  matrix.rows_alike = alike[at.transposed ? 1 : 0];
  return true;
}

}  // namespace

bool Addresses::follow(const Op& op) {
  if (const auto* view = std::get_if<View>(&op)) {
    offset += view->offset(strides);
    strides = view->strides(strides);
    shape = view->shape;
    return true;
  }
  const Shape& to = std::get<Reshape>(op).shape;
  std::optional<Dims> reshaped = reshaped_strides(shape, strides, to);
  if (!reshaped) return false;
  strides = *std::move(reshaped);
  shape = to;
  return true;
}

std::optional<QuantizedTensor> find_quantized(const Graph& graph, ValueId id) {
  Moves moves;
  const Node* node = graph.producer(id);
  for (size_t i = 0; i < kMostMoves && node && (is_view(*node) || casts_floats(*node)); ++i) {
    if (is_view(*node)) moves.push_back(&node->op);
    id = node->inputs[0];
    node = graph.producer(id);
  }
  QuantizedTensor tensor;
  if (graph.constant(id)) {
    tensor.codes = viewed_constant(graph.constant(id), moves);
    if (tensor.codes.block_format() == nullptr) return {};
  } else if (node && node->as<Dequantize>()) {
    const auto operand = [&](size_t i) { return graph.constant(node->inputs[i]); };
    tensor = {operand(0), operand(1), operand(2)};
    if (!tensor.codes || !tensor.scale || !tensor.zero) return {};
    const DType dtype = tensor.codes.type().dtype;
    if (!is_integer(dtype) || size_of(dtype) > 1 || !is_integer(tensor.zero.type().dtype) ||
        graph.dtype(id) != DType::f32)
      return {};
  } else {
    return {};
  }
  std::optional<Addresses> elements = addresses_after(tensor.codes.type().shape, moves);
  if (!elements || count(elements->shape) == 0) return {};
  tensor.elements = *std::move(elements);
  return tensor;
}

std::optional<QuantizedMatrix> as_blocks(Builder& builder, const QuantizedTensor& tensor) {
  const auto rectangle = rectangle_of(tensor.elements, tensor.codes.type().size());
  if (!rectangle) return {};
  const Value codes = codes_in(*rectangle, builder.constant(tensor.codes));
  const std::optional<BlockWeights> packed = packed_rows(codes);
  if (!packed && !tensor.scale) return {};
  QuantizedMatrix matrix{packed ? *packed : unpacked_rows(codes)};
  if (tensor.scale && !add_parameters(matrix, tensor, *rectangle)) return {};
  return matrix;
}

}  // namespace rabbet
