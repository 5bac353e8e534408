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

// A group owns every `owners`th row, or one part of their columns. It finds the last update of
// each, and writes only those. A run that has failed, here or before, changes no row.
void replace_in_place(Writer& k) {
  constexpr int64_t kMostOwned = 2048, kThreads = 256, kPartVectors = 4 * kThreads;
  const Shape &shape = k.result().shape, &updates = k.operand_shape(2);
  const Coordinate inner{"inner", axes_between(1, std::ssize(shape))};
  const int64_t width = shape.size() > 1 ? widest(shape.back(), kFloats) : 1;
  const int64_t vectors = count_over(shape, inner.axes) / width;
  const int64_t parts = ceil_div(vectors, kPartVectors);
  const int64_t owners =
      std::max(ceil_div(shape[0], kMostOwned), std::min(shape[0], ceil_div(k.limits.units, parts)));
  const int64_t threads = std::min(k.limits.group_threads, kThreads);
  k.launch("replace_rows", owners * parts, threads);
  k.constant("THREADS", threads);
  k.extent("owners", owners);
  k.extent("owned", ceil_div(shape[0], owners));
  k.extent("vectors", vectors);
  k.extent("span", ceil_div(vectors, parts));
  k.local_array("int", "last", kMostOwned);
  k.local_array("int", "failed", 1);
  k.text(R"(const int owner = group % owners, part = group / owners;
            for (int own = thread; own < owned; own += THREADS) last[own] = -1;
            if (thread == 0) failed[0] = status[0] != 0;)");
  k.barrier();
  k.open("for (int update = thread; update < {}; update += THREADS)",
         k.number("updates", updates[0]));
  k.read_index("row", k.operand(1), {k.operand_shape(1), {{"update", {0}}}}, shape[0]);
  k.line(
      "if (!row_exists) {0}(failed, 1);\nif (row % owners == owner) {0}(&last[row / owners], "
      "update);\n}}",
      k.dialect.atomic_max);
  k.barrier();
  k.text(R"(for (int item = thread; !failed[0] && item < owned * span; item += THREADS) {
              const int update = last[item / span], vector = part * span + item % span;
              if (update < 0 || vector >= vectors) continue;)");
  k.line("const int row = item / span * owners + owner, inner = vector * {};", width);
  k.write({shape, {{"row", {0}}, inner}, width},
          k.read(k.operand(2), {updates, {{"update", {0}}, inner}, width}));
  k.close();
}

// A group owns some columns of every `owners`th row. Its threads share the search for their
// updates, a RUN each. Then each adds them to its own vector in order, which stays in registers
// while the row is the same.
void add_to_rows(Writer& k, bool in_place) {
  constexpr int64_t kThreads = 128, kRun = 16;
  const Shape &shape = k.result().shape, &updates = k.operand_shape(2);
  const Coordinate inner{"inner", axes_between(1, std::ssize(shape))};
  const int64_t width = widest(shape.back(), kFloats), size = count_over(shape, inner.axes);
  const int64_t threads = std::min(k.limits.group_threads, kThreads);
  const int64_t parts = ceil_div(size / width, threads), run = k.limits.cpu ? 2 : kRun;
  const int64_t owners = std::min(shape[0], ceil_div(busy_threads(k), threads * parts));
  const Point row{shape, {{"row", {0}}, inner}, width};
  k.launch("add_to_rows", owners * parts, threads);
  k.constant("THREADS", threads);
  k.constant("RUN", run);
  k.constant("WIDTH", width);
  k.extent("owners", owners);
  k.extent("updates", updates[0]);
  k.local_array("int", "places", run * threads);
  k.local_array("int", "found", threads);
  k.text("const int owner = group % owners, inner = (group / owners * THREADS + thread) * WIDTH;");
  k.line("const bool active = inner < {};", k.number("size", size));
  if (!in_place) {
    k.open("for (int row = owner; active && row < {}; row += owners)", k.number("rows", shape[0]));
    k.write(row, k.read(k.operand(0), row));
    k.close();
  }
  k.text(R"(int row = -1;
    float sum[WIDTH];
    for (int first = 0; first < updates; first += RUN * THREADS) {
      bool any = false;
      EACH(i, RUN) {
        const int wanted = first + thread * RUN + i, update = min(wanted, updates - 1);)");
  k.read_index("place", k.operand(1), {k.operand_shape(1), {{"update", {0}}}}, shape[0]);
  k.text(R"(const bool own = wanted < updates && place_exists && place % owners == owner;
      places[i * THREADS + thread] = own ? place : -1;
      any |= own;
    }
    found[thread] = any;)");
  k.barrier();
  k.text(R"(for (int run = 0; active && run < THREADS; ++run) {
      if (!found[run]) continue;
      float fetched[RUN][WIDTH];
      EACH(i, RUN) if (places[i * THREADS + run] >= 0) {
        const int update = first + run * RUN + i;)");
  k.line("EACH(j, WIDTH) fetched[i][j] = {};\n}}",
         k.read(k.operand(2), {updates, {{"update", {0}}, inner}, width}));
  k.text(R"(EACH(i, RUN) {
      const int next = places[i * THREADS + run];
      if (next < 0) continue;
      if (next != row) {
        if (row >= 0) {)");
  k.write(row, "sum[j]");
  k.text("}\nrow = next;");
  k.line("EACH(j, WIDTH) sum[j] = {};\n}}", k.read(k.stage.anchor.outputs[0], row));
  k.text("EACH(j, WIDTH) sum[j] += fetched[i][j];");
  k.close(2);
  k.barrier();
  k.text("}\nif (row >= 0) {");
  k.write(row, "sum[j]");
  k.close();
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
  constexpr int64_t kWideRow = 16;
  const bool in_place = k.is_in_place(0);
  if (in_place && op.kind == Scatter::Kind::replace) return replace_in_place(k);
  const Shape &shape = k.result().shape, &updates = k.operand_shape(2);
  if (op.kind == Scatter::Kind::add && k.result().dtype == DType::f32 && k.limits.barrier_loops &&
      count(shape) >= kWideRow * shape[0]) {
    return add_to_rows(k, in_place);
  }
  const Coordinate inner{"inner", axes_between(1, std::ssize(shape))};
  Shape grid = shape;
  grid[0] = std::min(shape[0], ceil_div(busy_threads(k), count_over(shape, inner.axes)));
  each_item(k, "scatter", grid, {{"owner", {0}}, inner});
  k.extent("owners", grid[0]);
  const Point row{shape, {{"row", {0}}, inner}};
  if (!in_place) {
    k.open("for (int row = owner; row < {}; row += owners)", k.number("rows", shape[0]));
    k.write(row, k.read(k.operand(0), row));
    k.close();
  }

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
