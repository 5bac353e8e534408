// The primitives that combine the elements of each row.
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"
#include "backend/gpu/kernels/rows.h"

namespace rabbet::gpu {

void write(Writer& k, const Reduce& op) {
  using Kind = Reduce::Kind;
  if (op.kind == Kind::argmax || op.kind == Kind::argmin) return write_arg_reduce(k, op);
  DType dtype = sum_type(k.operand_dtype(0));
  if (op.kind == Kind::mean && is_signed(dtype)) dtype = DType::i64;
  Rows rows(k, "reduce", op.axes);
  if (op.kind == Kind::max || op.kind == Kind::min) {
    const bool is_max = op.kind == Kind::max;
    rows.reduce("total", dtype, is_max ? Opcode::max : Opcode::min,
                extreme(k.operand_dtype(0), is_max), "x[j]");
  } else {
    const bool is_product = op.kind == Kind::product;
    rows.reduce("total", dtype, is_product ? Opcode::mul : Opcode::add, is_product ? "1" : "0",
                "x[j]");
  }
  if (op.kind != Kind::mean) return rows.write_one("total[j]");
  k.argument("terms", count_over(k.operand_shape(0), op.axes));
  rows.write_one(spell(k, Opcode::div, dtype, {"total[j]", "terms"}));
}

void write(Writer& k, const Softmax& op) {
  const DType dtype = sum_type(k.operand_dtype(0));
  const std::string power = spell(k, Opcode::exp, dtype, {"x[j] - peak[j]"}, k.half);
  Rows rows(k, "softmax", {op.axis});
  rows.keep_in_registers();
  rows.reduce("peak", dtype, Opcode::max, extreme(dtype, true), "x[j]");
  rows.reduce("total", dtype, Opcode::add, "0", power);
  k.line("EACH(j, WIDTH) total[j] = {};", op.log ? "log(total[j])" : "1 / total[j]");
  rows.write_each(op.log ? "x[j] - peak[j] - total[j]" : power + " * total[j]");
}

void write(Writer& k, const Norm& op) {
  const DType dtype = sum_type(k.operand_dtype(0));
  const std::string centered = op.center ? "(x[j] - mean[j])" : "x[j]";
  Rows rows(k, op.center ? "layer_norm" : "rms_norm", op.axes);
  rows.keep_in_registers();
  k.argument("terms", count_over(k.operand_shape(0), op.axes));
  k.line("const {0} share = ({0})1 / terms;", register_type(dtype));
  if (op.center) {
    rows.reduce("mean", dtype, Opcode::add, "0", "x[j]");
    k.text("EACH(j, WIDTH) mean[j] *= share;");
  }
  rows.reduce("scale", dtype, Opcode::add, "0", centered + " * " + centered);
  k.line("EACH(j, WIDTH) scale[j] = rsqrt(scale[j] * share + {});", literal(op.epsilon, dtype));
  rows.write_each(centered + " * scale[j]");
}

}  // namespace rabbet::gpu
