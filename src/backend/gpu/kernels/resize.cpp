// A thread sums the taps of one vector of results.
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"

namespace rabbet::gpu {

void write(Writer& k, const Resize& op) {
  const Shape& shape = k.result().shape;
  const int64_t rank = std::ssize(shape);
  std::vector<Coordinate> coordinates(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    coordinates[axis] = {fmt::format("to{}", axis), {axis}};
  }
  const bool along_rows = !op.axes.empty() && op.axes.back() == rank - 1;
  const Point out =
      each_item(k, "resize", shape, coordinates, along_rows ? 1 : row_width(k, shape));
  k.constant("WIDTH", out.width);
  k.line("{} sum[WIDTH] = {{0}};", register_type(k.operand_dtype(0)));

  Point in{k.operand_shape(0), coordinates, out.width};
  std::string weight;
  for (size_t i = 0; i < op.axes.size(); ++i) {
    const int64_t axis = op.axes[i], taps = k.operand_shape(1 + 2 * i)[1];
    const std::string tap = fmt::format("tap{}", axis);
    const Point entry{k.operand_shape(1 + 2 * i), {{coordinates[axis].text, {0}}, {tap, {1}}}};
    k.open("for (int {0} = 0; {0} < {1}; ++{0})", tap,
           taps == 1 ? "1" : k.number(tap + "_count", taps));
    in.coordinates[axis].text = k.read(k.operand(1 + 2 * i), entry);
    if (taps != 1) weight += k.read(k.operand(2 + 2 * i), entry) + " * ";
  }
  const std::string x = k.read(k.operand(0), in);
  k.line("EACH(j, WIDTH) sum[j] {} {}{};", weight.empty() ? "=" : "+=", weight, x);
  k.close(static_cast<int>(op.axes.size()));
  k.write(out, "sum[j]");
}

}  // namespace rabbet::gpu
