#include <algorithm>

#include "ir/narrow.h"
#include "ir/scatter.h"
#include "passes/catalog.h"

namespace rabbet {
namespace {

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
DType wide(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }
Value widened(Value x) { return is_half(x.dtype()) ? cast(x, DType::f32) : x; }

// A cast to a half type still rounds, and a bitcast still sees 16 bits.
Program widened(const Program& old) {
  Program program;
  auto converted = [&](int32_t v, DType dtype) {
    return program.code[v].dtype == dtype ? v : program.add({Opcode::cast, dtype, {v}});
  };
  std::vector<int32_t> moved;
  for (Instruction op : old.code) {
    const DType dtype = op.dtype;
    if (op.opcode == Opcode::bitcast) {
      op.args[0] = converted(moved[op.args[0]], old.code[op.args[0]].dtype);
    } else if (!is_leaf(op.opcode)) {
      for (int i = 0; i < info(op.opcode).arity; ++i) op.args[i] = moved[op.args[i]];
    }
    if (op.opcode != Opcode::cast && op.opcode != Opcode::bitcast) op.dtype = wide(dtype);
    moved.push_back(converted(program.add(op), wide(dtype)));
  }
  for (int32_t result : old.results) program.results.push_back(moved[result]);
  return program;
}

// These work on whatever type they are given, so an embedding table is gathered before its cast.
bool only_picks(const Node& node) {
  return is_view(node) || node.as<Gather>() || node.as<GatherElements>();
}

// Caches and the scales of weights are read as they lie.
bool stays_narrow(const Node& node, std::span<const Value> operands, size_t i) {
  if (node.as<BlockMatMul>() || node.as<BlockGradient>()) return i > 0;
  if (!node.as<CacheStep>() && !node.as<CacheAttention>()) return false;
  const size_t keys = node.as<CacheStep>() ? CacheStep::kKeys : 1;
  return (i == keys || i == keys + 1) && operands[keys].dtype() == operands[keys + 1].dtype();
}

// Rows that are written to a cache take its type.
bool writes_halves(const Node& node, std::span<const Value> operands) {
  return scatter_kind(node.op) == Scatter::Kind::replace && is_half(operands[0].dtype());
}

// The same for a table that the model itself casts.
bool gathers_cast_halves(const Graph& graph, const Node& node) {
  if (!node.as<Gather>()) return false;
  const Constant& table = graph.constant(node.inputs[0]);
  return table && narrow_dtype(table) != table.type().dtype;
}

void gather_before_cast(Rewriter& rewriter, const Node& node) {
  Builder& builder = rewriter.builder();
  builder.names = node.names;
  ValueList operands = rewriter.operands(node);
  operands[0] = builder.constant(narrow_source(operands[0].constant()));
  rewriter.set(node.outputs[0], widened(builder.add(node.op, operands)[0]));
}

void widen_node(Rewriter& rewriter, const Node& node) {
  if (gathers_cast_halves(rewriter.graph(), node)) return gather_before_cast(rewriter, node);
  if (only_picks(node)) return rewriter.copy(node);
  Builder& builder = rewriter.builder();
  builder.names = node.names;
  ValueList operands = rewriter.operands(node);
  // Host code wants its own types, and which step Quantize lands on depends on its rounding.
  const bool exact = node.as<HostCall>() || node.as<Quantize>() || writes_halves(node, operands);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (stays_narrow(node, operands, i)) continue;
    operands[i] =
        exact ? cast(operands[i], rewriter.graph().dtype(node.inputs[i])) : widened(operands[i]);
  }
  const auto* map = node.as<Map>();
  rewriter.set(node, builder.add(map ? Map{widened(map->program)} : node.op, operands));
}

}  // namespace

Graph widen(Graph graph) {
  const auto holds_halves = [](const ValueInfo& value) { return is_half(value.type->dtype); };
  const auto gathers = [&](const Node& node) { return gathers_cast_halves(graph, node); };
  if (std::ranges::none_of(graph.values, holds_halves) &&
      std::ranges::none_of(graph.nodes, gathers)) {
    return graph;
  }
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) widen_node(rewriter, node);
  for (ValueId id : graph.outputs) {
    if (const Node* producer = graph.producer(id)) rewriter.builder().names = producer->names;
    rewriter.set(id, cast(rewriter[id], graph.dtype(id)));
  }
  return rewriter.finish();
}

}  // namespace rabbet
