// The primitives that combine the elements of each row.
#include "backend/gpu/kernels/column_sums.h"
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"
#include "backend/gpu/kernels/rows.h"

namespace rabbet::gpu {
namespace {

// A long sum down a few columns, such as a bias's gradient, is made in pieces. Empty for any other.
std::optional<ColumnSums> sum_in_pieces(Writer& k, const Reduce& op) {
  const auto& [dtype, shape] = k.graph.type(k.operand(0));
  const int64_t terms = count_over(shape, op.axes);
  if (op.kind != Reduce::Kind::sum || dtype != DType::f32 || terms <= 2 * k.limits.group_threads ||
      op.axes.back() == std::ssize(shape) - 1 || shape.back() == 1) {
    return {};
  }
  const ColumnSums sums(k, k.result().size(), widest(shape.back(), kFloats), terms);
  return sums.pieces > 1 ? std::optional(sums) : std::nullopt;
}

}  // namespace

void write_prelude(Writer& k, const Reduce& op) {
  const std::optional<ColumnSums> sums = sum_in_pieces(k, op);
  if (!sums) return;
  const Coordinate column{"column", other_axes(k.operand_shape(0), op.axes)};
  sums->open_terms("sum_columns");
  k.line("EACH(j, WIDTH) sum[0][j] += {};",
         k.read(k.operand(0), {k.operand_shape(0), {column, {"term", op.axes}}, sums->width}));
  sums->open_totals();
  write_partial_sum(k, sums->pieces, {k.result().shape, {column}, sums->width}, "total[j]");
  k.close();
}

void write(Writer& k, const Reduce& op) {
  using Kind = Reduce::Kind;
  if (const auto sums = sum_in_pieces(k, op)) return add_partial_sums(k, sums->pieces);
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
