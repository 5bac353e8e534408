#include "backend/cpu/bf16/epilogue.h"

#include "backend/cpu/parts/epilogue_reader.h"

namespace rabbet::cpu {

Bf16Epilogue::Bf16Epilogue(const Site& site, const Convolution& geometry) {
  if (site.stage.epilogue) {
    EpilogueReader reader(site.graph, *site.stage.epilogue, site.stage.anchor.outputs[0]);
    const Program& program = site.stage.epilogue->as<Map>()->program;
    const auto packed = [&](const Constant& row) {
      return row ? pack_per_column(site, row, geometry.columns()) : nullptr;
    };
    finish.scales = packed(reader.take_per_column(Opcode::mul));
    finish.bias = packed(reader.take_per_column(Opcode::add));
    if (const Instruction* add = reader.next(Opcode::add)) {
      const Instruction& term = program.code[reader.other(add)];
      const bool widened =
          term.opcode == Opcode::cast && program.code[term.args[0]].dtype == DType::bf16;
      addend_ = reader.operand(widened ? term.args[0] : reader.other(add));
      if (widened) finish.residual_size = sizeof(uint16_t);
      if (bind_residual(site, geometry)) reader.take(add);
    }
    finish.slopes = packed(reader.take_prelu());
    for (const Opcode gate : {Opcode::hard_swish, Opcode::silu, Opcode::gelu, Opcode::gelu_tanh}) {
      const Instruction* next = reader.next(gate);
      if (next == nullptr || finish.gate || finish.slopes != nullptr) continue;
      finish.gate = gate;
      reader.take(next);
    }
    Finish bounds;
    reader.take_clamp(bounds);
    finish.low = bounds.low;
    finish.high = bounds.high;
    if (reader.take_cast(DType::bf16)) finish.size = sizeof(uint16_t);
    reached_ = reader.value;
  }
  fit(site, geometry);
}

bool Bf16Epilogue::bind_residual(const Site& site, const Convolution& geometry) {
  residual.reset();
  if (addend_ < 0) return false;
  residual.emplace(geometry.beside_output(site.operand(addend_)), geometry.output);
  if (residual->step() != finish.residual_size) residual.reset();
  return residual.has_value();
}

bool Bf16Epilogue::refit(const Site& site, const Convolution& geometry) {
  const bool had_residual = residual.has_value();
  if (bind_residual(site, geometry) != had_residual) return false;
  fit(site, geometry);
  return true;
}

}  // namespace rabbet::cpu
