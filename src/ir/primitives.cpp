#include "ir/primitives.h"

#include <bit>

#include "ir/cell.h"

namespace rabbet {
namespace {

struct Traits {
  std::string_view name;
  bool composite = false;
};

Traits traits(const Map&) { return {.name = "map"}; }
Traits traits(const Reduce&) { return {.name = "reduce"}; }
Traits traits(const Prefix&) { return {.name = "prefix"}; }
Traits traits(const TopK&) { return {.name = "top_k"}; }
Traits traits(const MatMul&) { return {.name = "matmul"}; }
Traits traits(const Conv&) { return {.name = "conv"}; }
Traits traits(const ConvTranspose&) { return {.name = "conv_transpose"}; }
Traits traits(const Pool&) { return {.name = "pool"}; }
Traits traits(const Resize&) { return {.name = "resize"}; }
Traits traits(const View&) { return {.name = "view"}; }
Traits traits(const Reshape&) { return {.name = "reshape"}; }
Traits traits(const Concat&) { return {.name = "concat"}; }
Traits traits(const Pad&) { return {.name = "pad"}; }
Traits traits(const Gather&) { return {.name = "gather"}; }
Traits traits(const Scatter&) { return {.name = "scatter"}; }
Traits traits(const GatherElements&) { return {.name = "gather_elements", .composite = true}; }
Traits traits(const ScatterElements&) { return {.name = "scatter_elements", .composite = true}; }
Traits traits(const ScatterRuns&) { return {.name = "scatter_runs", .composite = true}; }
Traits traits(const Quantize&) { return {.name = "quantize", .composite = true}; }
Traits traits(const Dequantize&) { return {.name = "dequantize", .composite = true}; }
Traits traits(const Softmax&) { return {.name = "softmax", .composite = true}; }
Traits traits(const Norm&) { return {.name = "norm", .composite = true}; }
Traits traits(const Attention&) { return {.name = "attention", .composite = true}; }
Traits traits(const CacheAttention&) { return {.name = "cache_attention", .composite = true}; }
Traits traits(const BlockMatMul&) { return {.name = "block_matmul", .composite = true}; }
Traits traits(const CacheStep&) { return {.name = "cache_step", .composite = true}; }
Traits traits(const Projection&) { return {.name = "projection", .composite = true}; }
Traits traits(const Sample&) { return {.name = "sample", .composite = true}; }
Traits traits(const Trees&) { return {.name = "trees", .composite = true}; }
Traits traits(const Recurrent&) { return {.name = "recurrent"}; }
Traits traits(const FilterGradient&) { return {.name = "filter_gradient", .composite = true}; }
Traits traits(const PoolGradient&) { return {.name = "pool_gradient", .composite = true}; }
Traits traits(const AttentionGradient&) {
  return {.name = "attention_gradient", .composite = true};
}
Traits traits(const BlockGradient&) { return {.name = "block_gradient", .composite = true}; }
Traits traits(const Again&) { return {.name = "again"}; }
Traits traits(const HostCall&) { return {.name = "host_call"}; }

Traits traits_of(const Op& op) {
  return std::visit([](const auto& primitive) { return traits(primitive); }, op);
}

struct Hasher {
  uint64_t state;

  template <class... Fields>
  void add(const Fields&... fields) {
    (one(fields), ...);
  }
  template <class T>
  void one(T number) {
    state = mix(state, static_cast<uint64_t>(number));
  }
  void one(double number) { one(std::bit_cast<uint64_t>(number)); }
  void one(const Dims& dims) { state = mix(state, dims); }
  void one(Extent extent) { one(extent.key()); }
  void one(const Extents& extents) { state = mix(state, extents); }
  void one(const Window& w) { add(w.size, w.strides, w.dilations, w.before, w.after, w.same); }
  void one(const Program& program) {
    for (const Instruction& i : program.code) {
      // A literal has no arguments, and nothing else has a value.
      add(uint64_t(i.opcode) << 40 | uint64_t(i.dtype) << 32 | uint32_t(i.args[0]),
          (uint64_t(i.args[1]) << 32 | uint32_t(i.args[2])) ^ i.value.whole);
    }
    for (const int32_t result : program.results) one(result);
  }

  void operator()(const Map& op) { one(op.program); }
  void operator()(const Reduce& op) { add(op.kind, op.axes, op.last); }
  void operator()(const Prefix& op) { add(op.axis, op.product, op.exclusive, op.reverse); }
  void operator()(const TopK& op) { add(op.axis, op.k, op.largest); }
  void operator()(const MatMul& op) { add(op.steady); }
  void operator()(const Conv& op) { add(op.window, op.groups); }
  void operator()(const ConvTranspose& op) { add(op.window, op.groups); }
  void operator()(const Pool& op) { add(op.kind, op.window, op.count_padding, op.ceil); }
  void operator()(const Resize& op) { add(op.axes); }
  void operator()(const View& op) { add(op.shape, op.axes, op.steps, op.starts); }
  void operator()(const Reshape& op) { add(op.shape); }
  void operator()(const Concat& op) { add(op.axis); }
  void operator()(const Pad& op) { add(op.before, op.after, op.fill.whole); }
  void operator()(const Gather& op) { add(op.axis); }
  void operator()(const Scatter& op) { add(op.kind); }
  void operator()(const GatherElements& op) { add(op.axis); }
  void operator()(const ScatterElements& op) { add(op.axis, op.kind); }
  void operator()(const ScatterRuns&) {}
  void operator()(const Quantize&) {}
  void operator()(const Dequantize&) {}
  void operator()(const Softmax& op) { add(op.axis, op.log); }
  void operator()(const Norm& op) { add(op.axes, op.epsilon, op.center); }
  void operator()(const Attention& op) {
    add(op.scale, op.has_mask, op.has_lengths, op.causal, op.has_choice, op.guarded);
  }
  void operator()(const CacheAttention& op) {
    add(op.scale, op.causal, op.has_mask, op.has_slots, op.window);
  }
  void operator()(const CacheStep& op) { add(op.scale, op.turns, op.window); }
  void operator()(const BlockMatMul& op) {
    add(reinterpret_cast<uintptr_t>(op.format), op.group, op.int8);
  }
  void operator()(const Projection& op) {
    (*this)(op.blocks);
    add(op.scaling, op.epsilon);
    if (op.gate) one(*op.gate);
  }
  void operator()(const Sample&) {}
  void operator()(const Trees& op) { add(op.targets, op.depth, op.kind); }
  void operator()(const Recurrent& op) {
    add(op.reverse, op.has_lengths, op.room);
    for (const Cell::Line& line : op.cell->lines) {
      add(line.kind, line.dtype, line.size, line.opcode, line.operand, line.value.whole);
      for (const Cell::Part& part : line.args) add(part.line, part.start, part.size);
    }
    for (const int32_t line : op.cell->next) one(line);
  }
  void operator()(const FilterGradient& op) { add(op.window, op.groups); }
  void operator()(const PoolGradient& op) { (*this)(op.pool); }
  void operator()(const AttentionGradient& op) { (*this)(op.attention); }
  void operator()(const BlockGradient& op) {
    (*this)(op.blocks);
    add(op.depth);
  }
  void operator()(const Again& op) { add(op.round); }
  void operator()(const HostCall& op) { add(reinterpret_cast<uintptr_t>(op.function.get())); }
};

}  // namespace

std::string text(const Type& type) { return std::string(name_of(type.dtype)) + text(type.shape); }

std::string_view name_of(const Op& op) { return traits_of(op).name; }
bool is_composite(const Op& op) { return traits_of(op).composite; }

uint64_t hash(const Op& op) {
  Hasher hasher{mix(0, op.index())};
  std::visit(hasher, op);
  return hasher.state;
}

void Window::pad_same(std::span<const int64_t> input) {
  for (size_t i = 0; i < size.size(); ++i) {
    const int64_t covered = (input[i] + strides[i] - 1) % strides[i] + 1;
    const int64_t total = std::max<int64_t>(0, reach(i) - covered);
    before[i] = (total + (same == Same::odd_before ? 1 : 0)) / 2;
    after[i] = total - before[i];
  }
}

Window* window_of(Op& op) {
  if (auto* conv = std::get_if<Conv>(&op)) return &conv->window;
  auto* pool = std::get_if<Pool>(&op);
  return pool != nullptr ? &pool->window : nullptr;
}

void for_each_extent(Op& op, const std::function<void(Extent&)>& visit) {
  const auto all = [&](Extents& extents) { std::ranges::for_each(extents, std::cref(visit)); };
  if (auto* top = std::get_if<TopK>(&op)) {
    visit(top->k);
  } else if (auto* view = std::get_if<View>(&op)) {
    all(view->shape);
    all(view->starts);
  } else if (auto* reshape = std::get_if<Reshape>(&op)) {
    all(reshape->shape);
  } else if (auto* pad = std::get_if<Pad>(&op)) {
    all(pad->before);
    all(pad->after);
  } else if (auto* call = std::get_if<HostCall>(&op)) {
    for (Form& result : call->results) all(result.shape);
  }
}

bool settle(Op& op) {
  bool varies = false;
  for_each_extent(op, [&](Extent& extent) { varies |= (extent = extent.settled()).varies(); });
  return varies;
}

View View::permutation(const Extents& operand, const Dims& order) {
  return {permuted(operand, order), order, Dims(order.size(), 1), Extents(operand.size())};
}

bool View::permutes(const Extents& operand) const {
  if (shape.size() != operand.size()) return false;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (axes[i] < 0 || shape[i] != operand[axes[i]] || (steps[i] != 1 && shape[i] > 1))
      return false;
  }
  return true;
}

Extent View::offset(const Extents& operand_strides) const {
  Extent result = 0;
  for (size_t i = 0; i < starts.size(); ++i) result += starts[i] * operand_strides[i];
  return result;
}

Extents View::strides(const Extents& operand_strides) const {
  Extents result(shape.size());
  for (size_t i = 0; i < shape.size(); ++i) {
    if (axes[i] >= 0) result[i] = steps[i] * operand_strides[axes[i]];
  }
  return result;
}

}  // namespace rabbet
