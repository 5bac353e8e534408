// What the GPU accepts, and the passes that suit it.
#include "backend/gpu/backend.h"

#include <algorithm>

#include "backend/gpu/form_projections.h"
#include "backend/gpu/kernels/kernels.h"
#include "backend/gpu/kernels/precision.h"
#include "backend/gpu/split_reductions.h"
#include "backend/gpu/step_compiler.h"
#include "passes/passes.h"
#include "plan/stage.h"

namespace rabbet::gpu {
namespace {

// Drivers promise only 1,024 bytes of arguments.
constexpr size_t kMostTensors = 20;

// A prologue's work is counted in light instructions for each element. Beyond the most, writing the
// elements to memory and reading them back is taken to be cheaper.
constexpr int64_t kHeavyWork = 8, kMostPrologueWork = 64;
// About how many of a product's columns share one read of the left operand.
constexpr int64_t kColumnsOfRead = 32;

// True if the kernel would compute a prologue so often that a kernel of its own is faster.
bool repeats_prologue(const Graph& graph, const Stage& stage) {
  const Node& anchor = stage.anchor;
  if (anchor.as<Reduce>() || anchor.as<Softmax>() || anchor.as<Norm>() || anchor.as<Gather>()) {
    return false;
  }
  // Each tile of columns, and each tap of a window, reads the operand again.
  const ValueId result = anchor.outputs[0];
  Extent reads = 0;
  if (const Conv* conv = anchor.as<Conv>()) {
    reads =
        count(conv->window.size) * ceil_div(graph.dim(result, -1) / conv->groups, kColumnsOfRead);
  } else if (const Pool* pool = anchor.as<Pool>()) {
    reads = ceil_div(count(pool->window.size), count(pool->window.strides));
  } else if (anchor.as<MatMul>()) {
    reads = ceil_div(graph.dim(result, -1), kColumnsOfRead);
  } else {
    return true;
  }
  const auto& code = stage.prologue->as<Map>()->program.code;
  const auto cost = [](const Instruction& each) { return is_heavy(each.opcode) ? kHeavyWork : 1; };
  int64_t work = 0;
  for (const Instruction& instruction : code) work += cost(instruction);
  return reads * work > kMostPrologueWork;
}

class GpuBackend final : public Backend {
 public:
  GpuBackend(Device& device, const BackendOptions& options)
      : device_(device), halves_(halves_of(options.precision)), compiler_(device, options) {}

  std::string name() const override { return device_.name; }

  Graph prepare(Graph graph) const override {
    PassOptions options;
    options.keeps = [&](const Graph& graph, const Node& node) {
      if (node.as<BlockMatMul>() || node.as<BlockGradient>())
        return device_.limits.barrier_loops && fits_spans(graph, node);
      return has_kernel(node.op) && suits_kernel(graph, node, device_.limits, rounds());
    };
    const bool decoder =
        device_.limits.barrier_loops && std::ranges::any_of(graph.nodes, [](const Node& node) {
          return node.as<CacheStep>() || node.as<CacheAttention>();
        });
    graph = split_reductions(optimize(std::move(graph), options));
    graph = form_projections(std::move(graph), decoder, halves_, device_.limits, options);
    add_recurrent_room(graph, device_.limits);
    if (rounds())
      store_as_half(graph, halves_, [&](const Node& node) { return accepts(graph, node); });
    return graph;
  }

  bool supports(const Graph& graph, const Stage& stage) const override {
    if (!accepts(graph, stage.anchor)) return false;
    size_t tensors = stage.anchor.inputs.size() + stage.anchor.outputs.size();
    for (const auto* map : {&stage.prologue, &stage.epilogue}) {
      if (!*map) continue;
      tensors += (*map)->inputs.size() + (*map)->outputs.size();
      if (!accepts(graph, **map) || tensors > kMostTensors) return false;
    }
    if (stage.prologue && repeats_prologue(graph, stage)) return false;
    // Scatter and Recurrent read their results back.
    const Node& anchor = stage.anchor;
    return !stage.epilogue ||
           !(anchor.as<Scatter>() || anchor.as<TopK>() || anchor.as<Recurrent>());
  }

  Layout layout(const Graph&, const Stage&, ValueId) const override { return Layout::any; }

  // A product's weights may be halves, with each column's padded to whole vectors. A
  // BlockGradient's are its Projection's.
  Cost cost(const Graph& graph, const Stage& stage, int64_t) const override {
    Cost cost;
    for_each_operand(stage, [&](ValueId value, const Node& node) {
      if (!graph.constant(value) || node.as<BlockGradient>()) return;
      if (node.as<Projection>()) {
        if (value == node.inputs[1]) cost.weight_bytes += span_layout(graph, node, halves_).bytes();
        return;
      }
      const Type& type = graph.type(value);
      const bool halved = rounds() && type.dtype == DType::f32 && is_product(node) &&
                          value == node.inputs[1] && !is_exact(graph, node);
      const int64_t columns = halved ? graph.shape(node.outputs[0]).back() : 0;
      cost.weight_bytes +=
          columns > 0 ? columns * round_up(type.bytes() / 2 / columns, kVectorBytes) : type.bytes();
    });
    return cost;
  }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Plan> plan) override {
    std::vector<CompiledStep> steps = compiler_.compile(*plan);
    return make_executable(device_, std::move(plan), std::move(steps));
  }

  std::unique_ptr<Workspace> workspace(LentBlock) override { return make_workspace(device_); }
  Tensor allocate(const Type& type) override {
    return {type.dtype, type.shape, device_.allocate(type.bytes())};
  }
  // A run refuses a tensor on another device.
  bool reaches(const Tensor&) const override { return true; }
  bool has_own_memory() const override { return true; }

 private:
  bool rounds() const { return halves_ != DType::f32; }

  bool accepts(DType dtype) const {
    return has_spelling(dtype) && (dtype != DType::f64 || device_.limits.doubles);
  }

  bool accepts(const Graph& graph, const Node& node) const {
    bool accepted = has_kernel(node.op);
    for (const ValueId value : node.inputs) accepted &= accepts(graph.dtype(value));
    for (const ValueId value : node.outputs) accepted &= accepts(graph.dtype(value));
    if (const Map* map = node.as<Map>()) {
      for (const Instruction& each : map->program.code) accepted &= accepts(each.dtype);
    }
    return accepted;
  }

  Device& device_;
  DType halves_;
  StepCompiler compiler_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(Device& device, const BackendOptions& options) {
  return std::make_unique<GpuBackend>(device, options);
}

}  // namespace rabbet::gpu
