// A thread pools the window of one vector of results.
#include <algorithm>

#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"

namespace rabbet::gpu {
namespace {

constexpr int64_t kUnrolledTaps = 9;  // A window of 3x3 needs no loop.

// Counts the taps that an average divides by.
void count_tap(Writer& k, const Pool& op) {
  if (!op.count_padding) return k.text("taps += inside;");
  std::string padded;
  for (size_t axis = 1; axis <= op.window.size.size(); ++axis) {
    const int64_t end = k.operand_shape(0)[axis] + op.window.after[axis - 1];
    padded += fmt::format("{}at{} < {}", axis > 1 ? " && " : "", axis,
                          k.number(fmt::format("end{}", axis), end));
  }
  k.line("taps += {};", padded);
}

}  // namespace

void write(Writer& k, const Pool& op) {
  const bool is_max = op.kind == Pool::Kind::max;
  const DType dtype = is_max ? k.operand_dtype(0) : sum_type(k.operand_dtype(0));
  const std::string start = is_max ? extreme(dtype, true) : literal(0.0, dtype);
  const Point out = each_vector(k, is_max ? "max_pool" : "average_pool", k.result().shape);
  k.constant("WIDTH", out.width);
  k.line("{} pooled[WIDTH];\nEACH(j, WIDTH) pooled[j] = {};", register_type(dtype), start);
  if (!is_max) k.text("int taps = 0;");
  k.unroll(std::min<int64_t>(count(op.window.size), kUnrolledTaps));
  k.open("for (int tap = 0; tap < {}; ++tap)", k.number("window", count(op.window.size)));
  Point in = window_point(k, op.window);
  in.coordinates.push_back(out.coordinates.back());
  in.width = out.width;
  const std::string x = k.read(k.operand(0), in);
  k.line("EACH(j, WIDTH) if (inside) pooled[j] = {};",
         spell(k, is_max ? Opcode::max : Opcode::add, dtype, {"pooled[j]", x}));
  if (!is_max) count_tap(k, op);
  k.close();
  k.write(out, is_max ? "pooled[j]"
               : is_float(dtype)
                   ? "pooled[j] / max(taps, 1)"
                   : "(pooled[j] + (pooled[j] < 0 ? -taps : taps) / 2) / max(taps, 1)");
}

}  // namespace rabbet::gpu
