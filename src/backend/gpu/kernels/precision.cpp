// A network magnifies most the errors of its thin layers: the first ones, whose filters subtract a
// large mean from a smooth picture, and the bottlenecks and gates, which have few channels to
// spread an error over. They hold little of the arithmetic, so they keep float32.
#include "backend/gpu/kernels/precision.h"

#include <algorithm>
#include <numeric>

#include "backend/gpu/kernels/projection.h"

namespace rabbet::gpu {
namespace {

// The most channels of a thin value, and of the picture that a first layer reads.
constexpr int64_t kThinChannels = 95, kPictureChannels = 4;
// An exact product takes three times the arithmetic on tensor cores, so its sums must be short.
constexpr int64_t kMostExactTerms = 256;

// Values that may share memory must share their type. Gives one value for each such family.
std::vector<ValueId> families(const Graph& graph) {
  std::vector<ValueId> heads(graph.values.size());
  std::iota(heads.begin(), heads.end(), 0);
  const auto head = [&](ValueId value) {
    while (heads[value] != value) value = heads[value] = heads[heads[value]];
    return value;
  };
  for (const Node& node : graph.nodes) {
    if (!is_move(node)) continue;
    for (const ValueId value : node.inputs) heads[head(value)] = head(node.outputs[0]);
  }
  for (ValueId value = 0; value < std::ssize(heads); ++value) heads[value] = head(value);
  return heads;
}

// A value that is pooled to one pixel costs nothing to hold.
bool is_thin(const Extents& shape) {
  if (shape.size() < 4) return false;
  const bool pooled = count(shape, 1, shape.size() - 1) == 1;
  return shape.back() <= (pooled ? kMostExactTerms : kThinChannels);
}

// False for the products that are bound by their arithmetic, however thin their operands are.
bool is_light(const Graph& graph, const Node& node) {
  if (node.as<MatMul>() || node.as<Attention>()) return false;
  if (!is_product(node)) return true;
  const Shape& weights = graph.shape(node.inputs[1]);
  return weights.back() <= kPictureChannels || count(weights, 1, weights.size() - 1) == 1;
}

bool attends_to_prompt(const Graph& graph, const Node& node) {
  return (node.as<CacheStep>() || node.as<CacheAttention>()) && graph.dim(node.inputs[0], 2) > 1;
}

// One or two rows are too few to be worth rounding, and a norm's may need the range.
bool reads_halves(const Graph& graph, const Node& node) {
  const auto* const projection = node.as<Projection>();
  if (projection == nullptr || projection->scaling == Projection::Scaling::norm) return false;
  const Extents& x = graph.extents(node.inputs[0]);
  return count(x, 0, x.size() - 1) > 2;
}

// Not a Projection's own result: Gemma's overflows, and goes to a norm.
bool follows_many_rows(const Graph& graph, const Node& node) {
  return node.as<Map>() && std::ranges::any_of(node.inputs, [&](ValueId value) {
           const Node* const producer = graph.producer(value);
           return producer != nullptr && producer->as<Projection>() &&
                  has_many_rows(graph.extents(value));
         });
}

}  // namespace

bool is_exact(const Graph& graph, const Node& node) {
  if (!is_product(node) || graph.dtype(node.inputs[0]) != DType::f32) return false;
  const Shape& weights = graph.shape(node.inputs[1]);
  return is_light(graph, node) && count(weights, 1, weights.size()) <= kMostExactTerms;
}

void store_as_half(Graph& graph, DType halves, const std::function<bool(const Node&)>& runs_here) {
  // The last products on the ways to a value.
  struct After {
    bool product = false, heavy_product = false;
  };
  const std::vector<ValueId> heads = families(graph);
  std::vector<After> after(heads.size());
  std::vector<bool> wanted(heads.size()), fixed(heads.size());
  const auto fix = [&](const ValueIds& values) {
    for (const ValueId value : values) fixed[heads[value]] = true;
  };
  fix(graph.inputs);
  fix(graph.outputs);
  for (const Node& node : graph.nodes) {
    const bool light = is_light(graph, node);
    After latest;
    for (const ValueId value : node.inputs) {
      latest.product |= after[value].product;
      latest.heavy_product |= after[value].heavy_product;
      if (is_product(node) && !(light && is_thin(graph.extents(value))))
        wanted[heads[value]] = true;
      if (!light && after[value].product) wanted[heads[value]] = true;
    }
    if (reads_halves(graph, node)) wanted[heads[node.inputs[0]]] = true;
    if (follows_many_rows(graph, node)) {
      for (const ValueId value : node.outputs) wanted[heads[value]] = true;
    }
    if (attends_to_prompt(graph, node)) {
      wanted[heads[node.inputs[0]]] = wanted[heads[node.outputs[0]]] = true;
    }
    if (is_product(node)) latest = {.product = true, .heavy_product = !light};
    for (const ValueId value : node.outputs) {
      if (!is_float(graph.dtype(value)) || !latest.product) continue;
      after[value] = latest;
      if (latest.heavy_product || !(is_move(node) || is_thin(graph.extents(value)))) {
        wanted[heads[value]] = true;
      }
    }
    if (node.as<Recurrent>()) fix(node.outputs);  // They carry its state from launch to launch.
    if (!is_move(node) && !runs_here(node)) {
      fix(node.inputs);
      fix(node.outputs);
    }
  }
  for (ValueId value = 0; value < std::ssize(heads); ++value) {
    if (graph.constant(value)) fixed[heads[value]] = true;
  }
  for (ValueId value = 0; value < std::ssize(heads); ++value) {
    if (graph.dtype(value) == DType::f32 && wanted[heads[value]] && !fixed[heads[value]]) {
      const int32_t producer = graph.values[value].producer;
      graph.values[value] = value_of_form({halves, graph.extents(value)});
      graph.values[value].producer = producer;
    }
  }
}

}  // namespace rabbet::gpu
