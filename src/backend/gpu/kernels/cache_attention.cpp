// Which kernel serves attention over a cache.
#include <algorithm>

#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"
#include "backend/gpu/kernels/new_rows.h"
#include "base/error.h"

namespace rabbet::gpu {
namespace {

// A CacheStep's kernels write only the new rows, so its caches must be `updated_inputs`.
bool updates_inputs(const Graph& graph, const Node& node) {
  const std::vector<int32_t> uses = count_uses(graph);
  const auto updates = [&](size_t operand, size_t result) {
    const ValueId cache = node.inputs[operand];
    return std::ranges::count(graph.inputs, cache) == 1 && uses[cache] == 1 &&
           std::ranges::count(graph.outputs, node.outputs[result]) > 0;
  };
  return updates(CacheStep::kKeys, 1) && updates(CacheStep::kValues, 2);
}

bool fuses_step(const Graph& graph, const Node& node, const DeviceLimits& limits, bool half) {
  const Type &y = graph.type(node.outputs[0]), &keys = graph.type(node.outputs[1]);
  if (y.dtype != DType::f32 || y.size() == 0 || keys.size() == 0 ||
      keys != graph.type(node.outputs[2]) || !updates_inputs(graph, node)) {
    return false;
  }
  if (y.shape[2] > 1) return suits_tensor_cores(keys, keys, limits, half);
  return (keys.dtype == DType::f16 || keys.dtype == DType::f32) && y.shape[3] % kHalves == 0 &&
         y.shape[3] <= kHalves * std::min(kWarp, limits.group_threads);
}

}  // namespace

bool suits_kernel(const Graph& graph, const Node& node, const DeviceLimits& limits, bool half) {
  if (node.as<CacheStep>()) return limits.barrier_loops && fuses_step(graph, node, limits, half);
  if (node.as<AttentionGradient>()) return suits_attention_gradient(graph, node, limits);
  return limits.barrier_loops || !(node.as<Attention>() || node.as<CacheAttention>());
}

void write(Writer& k, const CacheAttention& op) {
  Heads heads(k, op);
  if (k.result().dtype != DType::f64 &&
      suits_tensor_cores(k.graph.type(k.operand(1)), k.graph.type(k.operand(2)), k.limits,
                         k.half)) {
    return write_cached_on_tensor_cores(k, heads);
  }
  write_plain(k, heads);
}

void write_prelude(Writer& k, const CacheStep&) {
  if (k.result().shape[2] > 1) write_new_rows(k);
}

void write(Writer& k, const CacheStep& op) {
  if (!k.is_in_place(1) || !k.is_in_place(2)) fail("a step's caches were not planned in place");
  if (k.result().shape[2] == 1) return write_next_token(k, op);
  Heads heads(k, op);
  write_cached_on_tensor_cores(k, heads);
}

}  // namespace rabbet::gpu
