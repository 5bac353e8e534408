#include <algorithm>

#include "passes/catalog.h"

namespace rabbet {
namespace {

// Floats hold the sum of this many products of bytes exactly.
constexpr int64_t kExactDepth = 256;
// A deeper product is cut into parts, of which each is a kernel of its own.
constexpr int64_t kMostParts = 64;

// An integer form whose result floats can give exactly.
bool fits_floats(const Graph& graph, const Node& node) {
  const auto narrow = [&](size_t i, int bits) {
    return is_integer(graph.dtype(node.inputs[i])) && bits_of(graph.dtype(node.inputs[i])) <= bits;
  };
  if (const auto* pool = node.as<Pool>()) return pool->kind == Pool::Kind::max && narrow(0, 16);
  return node.as<MatMul>() && node.inputs.size() == 4 && narrow(0, 8) && narrow(1, 8) &&
         graph.extents(node.inputs[0]).back() <= kMostParts * kExactDepth;
}

Value multiply_as_floats(std::span<const Value> in) {
  const Value a = cast(in[0], DType::f32) - cast(in[2], DType::f32);
  const Value b = cast(in[1], DType::f32) - cast(in[3], DType::f32);
  Value sum;
  for (int64_t k = 0; k < a.dim(-1); k += kExactDepth) {
    const Extent depth = std::min<Extent>(kExactDepth, a.dim(-1) - k);
    const Value part = cast(matmul(slice(a, -1, k, depth), slice(b, -2, k, depth)), DType::i32);
    sum = sum ? sum + part : part;
  }
  return sum;
}

// The 32- or 64-bit type in which a reduction gives the same.
DType reduced_as(const Reduce& op, DType dtype) {
  using enum Reduce::Kind;
  if (is_float(dtype) || dtype == DType::u64) return dtype;
  if (op.kind == mean || dtype == DType::u32) return DType::i64;
  if (size_of(dtype) >= 4) return dtype;
  return op.kind == sum || op.kind == product ? DType::i32 : DType::f32;
}

// The runs of neighbours among the axes. Those of extent 1 count for nothing, and part nothing.
std::vector<Dims> runs_of(const Reduce& op, const Extents& shape) {
  std::vector<Dims> runs;
  bool open = false;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    const bool reduces = std::ranges::count(op.axes, axis) > 0;
    if (reduces && !open) runs.emplace_back();
    if (reduces) runs.back().push_back(axis);
    open = reduces;
  }
  return runs;
}

bool is_compound_reduction(const Graph& graph, const Node& node) {
  const Reduce* op = node.as<Reduce>();
  if (op == nullptr || op->axes.empty() || graph.size(node.inputs[0]) == 0) return false;
  const auto& [dtype, shape] = graph.form(node.inputs[0]);
  for (int64_t axis = op->axes.front(); axis < op->axes.back(); ++axis) {
    if (std::ranges::count(op->axes, axis) == 0 && shape[axis] != 1) return true;
  }
  return reduced_as(*op, dtype) != dtype || (op->kind == Reduce::Kind::mean && dtype == DType::i64);
}

// One run of axes at a time, the longest first.
Value reduce_in_steps(Reduce op, Value x) {
  using enum Reduce::Kind;
  const Extents shape = x.shape();
  const DType dtype = x.dtype();
  std::vector<Dims> runs = runs_of(op, shape);
  // Extremes need no room, so each of several steps has its own chance to be kept as it is.
  if (runs.size() < 2 || (op.kind != max && op.kind != min)) x = cast(x, reduced_as(op, dtype));
  if (op.kind == argmax || op.kind == argmin) return emit(op, {x});
  const auto terms = [&](const Dims& run) { return count(shape, run.front(), run.back() + 1); };
  std::ranges::stable_sort(runs, std::greater(), [&](const Dims& r) { return terms(r).typical(); });
  const bool divides = op.kind == mean && !is_float(dtype);
  Extent all = 1;
  for (const Dims& run : runs) {
    x = reduce(divides ? sum : op.kind, x, run);
    all *= terms(run);
  }
  return cast(divides ? x / integer_scalar(x.builder(), all, x.dtype()) : x, dtype);
}

bool is_search(const Node& node) { return node.as<TopK>() && always_equal(node.as<TopK>()->k, 1); }

std::vector<Value> search(const TopK& op, Value x) {
  using enum Reduce::Kind;
  const Value position = reduce(op.largest ? argmax : argmin, x, {op.axis});
  return {gather_elements(x, position, op.axis), position};
}

std::vector<Value> spell_out(const Node& node, std::span<const Value> in) {
  if (const TopK* op = node.as<TopK>()) return search(*op, in[0]);
  if (const Reduce* op = node.as<Reduce>()) return {reduce_in_steps(*op, in[0])};
  if (node.as<MatMul>()) return {multiply_as_floats(in)};
  if (node.as<Pool>()) return {cast(emit(node.op, {cast(in[0], DType::f32)}), in[0].dtype())};
  return decompose(node.op, in);
}

}  // namespace

Graph decompose_composites(Graph graph, const PassOptions& options) {
  const auto must_go = [&](const Node& node) {
    if (is_search(node)) return true;
    return (is_composite(node.op) || fits_floats(graph, node) ||
            is_compound_reduction(graph, node)) &&
           !options.keeps(graph, node);
  };
  // A decomposition may hold simpler composites, as Attention's holds a Softmax.
  while (std::any_of(graph.nodes.begin(), graph.nodes.end(), must_go)) {
    Rewriter rewriter(graph);
    for (const Node& node : graph.nodes) {
      if (must_go(node)) {
        rewriter.builder().names = node.names;
        rewriter.set(node, spell_out(node, rewriter.operands(node)));
      } else {
        rewriter.copy(node);
      }
    }
    graph = rewriter.finish();
  }
  return graph;
}

Graph decompose_steps(Graph graph, const PassOptions& options) {
  return decompose_composites(std::move(graph),
                              {.keeps = [&](const Graph& current, const Node& node) {
                                return !node.as<CacheStep>() || options.keeps(current, node);
                              }});
}

}  // namespace rabbet
