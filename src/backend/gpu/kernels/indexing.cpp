// Kernels that read or write where indices say.
#include <algorithm>

#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"
#include "ir/scatter.h"

namespace rabbet::gpu {
namespace {

// Empty if the update replaces the element.
std::optional<Opcode> combiner_of(const Scatter& op, DType dtype) {
  if (op.kind == Scatter::Kind::add && dtype == DType::boolean) return Opcode::max;
  return combining_opcode(op.kind);
}

}  // namespace

void write(Writer& k, const Gather& op) {
  const Shape &data = k.operand_shape(0), &indices = k.operand_shape(1), &shape = k.result().shape;
  const int64_t after = op.axis + std::ssize(indices), rank = std::ssize(shape);
  const Coordinate outer{"outer", iota(op.axis)};
  const Point out = each_item(
      k, "gather", shape,
      {outer, {"position", axes_between(op.axis, after)}, {"inner", axes_between(after, rank)}},
      after < rank ? row_width(k, shape) : 1);
  k.read_index("index", k.operand(1), {indices, {{"position", iota(std::ssize(indices))}}},
               data[op.axis]);
  const Coordinate inner{"inner", axes_between(op.axis + 1, std::ssize(data))};
  k.write(out, k.read(k.operand(0), {data, {outer, {"index", {op.axis}}, inner}, out.width}));
}

// A thread owns one column of every `owners`th row. It copies them, then applies their updates in
// order, so no two threads meet.
void write(Writer& k, const Scatter& op) {
  const Shape &shape = k.result().shape, &updates = k.operand_shape(2);
  const Coordinate inner{"inner", axes_between(1, std::ssize(shape))};
  Shape grid = shape;
  grid[0] = std::min(shape[0], ceil_div(busy_threads(k), count_over(shape, inner.axes)));
  each_item(k, "scatter", grid, {{"owner", {0}}, inner});
  k.extent("owners", grid[0]);
  const Point row{shape, {{"row", {0}}, inner}};
  k.open("for (int row = owner; row < {}; row += owners)", k.number("rows", shape[0]));
  k.write(row, k.read(k.operand(0), row));
  k.close();

  k.open("for (int update = 0; update < {}; ++update)", k.number("updates", updates[0]));
  k.read_index("row", k.operand(1), {k.operand_shape(1), {{"update", {0}}}}, shape[0]);
  k.text("if (row % owners != owner) continue;");
  std::string value = k.read(k.operand(2), {updates, {{"update", {0}}, inner}});
  const DType dtype = k.result().dtype;
  if (const std::optional<Opcode> opcode = combiner_of(op, dtype)) {
    value = spell(k, *opcode, dtype, {k.read(k.stage.anchor.outputs[0], row), value});
  }
  k.write(row, value);
  k.close();
}

}  // namespace rabbet::gpu
