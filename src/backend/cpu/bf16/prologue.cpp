#include "backend/cpu/bf16/prologue.h"

#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/parts/epilogue_reader.h"

namespace rabbet::cpu {

std::optional<Bf16Prologue> Bf16Prologue::of(const Site& site, const Convolution& geometry) {
  const Graph& graph = site.graph;
  const std::optional<Node>& node = site.stage.prologue;
  if (!node || !site.stage.anchor.as<Conv>()) return {};
  const ValueId* x =
      std::ranges::find(node->inputs, geometry.input, [&](ValueId id) { return graph.shape(id); });
  if (x == node->inputs.end() || site.operand(*x).strides.back() != 1) return {};
  EpilogueReader reader(graph, *node, *x);
  if (graph.dtype(*x) == DType::bf16 ? !reader.take_cast(DType::f32)
                                     : graph.dtype(*x) != DType::f32)
    return {};

  const Instruction* mul = reader.next(Opcode::mul);
  const ValueId factor = mul != nullptr ? reader.operand(reader.other(mul)) : -1;
  if (factor < 0) return {};
  const Operand scales = site.operand(factor);
  if (scales.strides.back() != 1 || count(scales.shape) != scales.shape[0] * scales.shape.back())
    return {};
  reader.take(mul);
  const Constant bias = reader.take_per_column(Opcode::add);
  Finish finish;
  reader.take_clamp(finish);
  reader.take_cast(DType::bf16);
  if (node->as<Map>()->program.results[0] != reader.value) return {};

  Shape shape = geometry.output;
  shape.back() = geometry.input.back();
  if (bias) finish.bias = pack_per_column(site, bias, shape.back());
  Bf16Prologue prologue{site.stage, Matrix(scales, shape), finish};
  prologue.bare.prologue.reset();
  prologue.bare.anchor.inputs[0] = *x;
  return prologue;
}

}  // namespace rabbet::cpu
