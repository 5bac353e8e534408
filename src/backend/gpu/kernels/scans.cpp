// Kernels in which a thread walks a line of elements along one axis.
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"

namespace rabbet::gpu {
namespace {

// Element `at` of the line that the thread has.
Point on_line(const Shape& shape, int64_t axis, const std::string& at) {
  return {shape, {{"line", other_axes(shape, {axis})}, {at, {axis}}}};
}

// One thread for each line along `axis`, which has `length` elements.
void each_line(Writer& k, const std::string& name, int64_t axis) {
  const Shape& shape = k.operand_shape(0);
  each_item(k, name, shape, {{"line", other_axes(shape, {axis})}});
  k.extent("length", shape[axis]);
}

// NaN counts as the largest of all.
std::string is_above(const std::string& a, const std::string& b, DType dtype) {
  return fmt::format(
      fmt::runtime(is_float(dtype) ? "({0} > {1} || ({0} != {0} && {1} == {1}))" : "({0} > {1})"),
      a, b);
}

}  // namespace

void write(Writer& k, const Prefix& op) {
  const DType dtype = sum_type(k.operand_dtype(0));
  const Point point = on_line(k.operand_shape(0), op.axis, "at");
  each_line(k, "prefix", op.axis);
  k.line("{} running = {};", register_type(dtype), op.product ? 1 : 0);
  k.text(op.reverse ? "for (int at = length - 1; at >= 0; --at) {"
                    : "for (int at = 0; at < length; ++at) {");
  const std::string x = k.read(k.operand(0), point);
  k.line("const {} next = {};", register_type(dtype),
         spell(k, op.product ? Opcode::mul : Opcode::add, dtype, {"running", x}));
  k.write(point, op.exclusive ? "running" : "next");
  k.text("running = next;\n}");
}

void write_arg_reduce(Writer& k, const Reduce& op) {
  const DType dtype = k.operand_dtype(0);
  const bool is_max = op.kind == Reduce::Kind::argmax;
  const int64_t axis = op.axes[0];
  each_line(k, is_max ? "argmax" : "argmin", axis);
  k.line("{} best = {};\nint found = {};", register_type(dtype),
         is_float(dtype) && !is_max ? "NAN" : extreme(dtype, is_max), op.last ? "length - 1" : "0");
  k.text(op.last ? "for (int at = length - 1; at >= 0; --at) {"
                 : "for (int at = 0; at < length; ++at) {");
  const std::string x = k.read(k.operand(0), on_line(k.operand_shape(0), axis, "at"));
  k.line("if {} best = {}, found = at;\n}}",
         is_max ? is_above(x, "best", dtype) : is_above("best", x, dtype), x);
  k.write(on_line(k.result().shape, axis, "0"), "found");
}

// A thread finds its element's rank by counting those that come before it.
void write(Writer& k, const TopK& op) {
  const Shape& shape = k.operand_shape(0);
  const DType dtype = k.operand_dtype(0);
  const Point own = on_line(shape, op.axis, "own");
  each_item(k, "top_k", shape, own.coordinates);
  k.extent("kept", op.k);
  const std::string mine = k.read(k.operand(0), own);
  k.text("int rank = 0;");
  k.open("for (int at = 0; at < {} && rank < kept; ++at)", k.number("length", shape[op.axis]));
  const std::string other = k.read(k.operand(0), on_line(shape, op.axis, "at"));
  const std::string above = is_above(other, mine, dtype), below = is_above(mine, other, dtype);
  k.line("rank += at < own ? !{} : {};\n}}", op.largest ? below : above,
         op.largest ? above : below);
  k.text("if (rank == kept) return;");
  const Point out = on_line(k.result().shape, op.axis, "rank");
  k.write(out, mine, 0);
  k.write(out, "own", 1);
}

}  // namespace rabbet::gpu
