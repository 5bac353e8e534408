// A group takes a tile of ROWS x COLUMNS sums through the depth, DEPTH terms a step. It loads one
// step into registers while it multiplies the one before from local memory, which holds two. A
// thread has HIGH x WIDE blocks of 4 x 4 sums, and SLICES of threads split each step's terms.
#include <algorithm>

#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/product.h"

namespace rabbet::gpu {
namespace {

struct LocalTile {
  int64_t high, wide;            // Blocks of a thread.
  int64_t down, across, slices;  // Threads of a group.
  int64_t depth;
  double speed;  // On a full device.

  int64_t rows() const { return kFloats * high * down; }
  int64_t columns() const { return kFloats * wide * across; }
  int64_t threads() const { return down * across * slices; }
  int64_t groups(const ProductWriter& product) const {
    return product.pieces * product.batches * ceil_div(product.rows, rows()) *
           ceil_div(product.columns, columns());
  }
  // The vectors that four terms of so many lines take. Where an operand is loaded by depth, a gap
  // spreads a warp's stores over all banks.
  int64_t band(int64_t lines, bool by_depth) const {
    return lines + (by_depth ? std::max<int64_t>(kWarp / depth, 1) : 0);
  }
  int64_t left_band(const ProductWriter& product) const {
    return band(rows(), !product.is_gradient());
  }
  int64_t right_band(const ProductWriter& product) const {
    return band(columns(), product.has_right_by_depth());
  }
  int64_t stage(const ProductWriter& product) const {
    return depth / kFloats * (left_band(product) + right_band(product));
  }
  int64_t vectors(const ProductWriter& product) const {
    return std::max(2 * stage(product), slices > 1 ? kFloats * threads() : 0);
  }
};

// The speeds are an H200's. Each tile's vectors are a whole number for each thread.
constexpr LocalTile kLocalTiles[] = {
    {2, 2, 8, 16, 1, 16, 1},    {2, 1, 8, 16, 1, 16, 0.89}, {2, 1, 16, 8, 1, 16, 0.85},
    {2, 1, 4, 16, 2, 32, 0.78}, {1, 1, 8, 8, 4, 64, 0.65},
};
constexpr int64_t kResidentThreads = 384;  // So many leave each the registers that it needs.
// A unit takes as long as for so many more groups, since it hides less waiting when it has few.
constexpr double kIdleGroups = 0.75;
constexpr int64_t kFillingTerms = 16;  // The first loads take as long as so many more terms.
// Tiles in registers act as groups of so many sums, which are never padded.
constexpr double kRegisterSums = 1024, kRegisterSpeed = 0.5;

struct TimedTile {
  const LocalTile* tile;  // None if tiles in registers are likely to be faster.
  double time;
};

TimedTile choose_local_tile(const Writer& k, const ProductWriter& present) {
  ProductWriter product = present.largest();
  product.rows -= product.rows / 50;  // What a picture of 224 has of its class.
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const int64_t depth = product.taps * product.channels;
  const double sums = real(product.pieces * product.batches * product.rows * product.columns) /
                      real(k.limits.units);
  double least = (sums + kIdleGroups * kRegisterSums) * real(depth) / kRegisterSpeed;
  // They find a gradient's pixel for each term, not for four; and by depth, no two read one line.
  if (product.is_gradient() || (product.has_right_by_depth() && product.rows >= kWarp)) least *= 2;
  const LocalTile* best = nullptr;
  // A ConvTranspose has no term where a tap meets no pixel, so zeros must not meet a weight that is
  // infinite. Those that are not constants are taken to be finite.
  if (size_of(sum_type(k.result().dtype)) != sizeof(float) || depth == 0 ||
      (product.is_transposed() && product.has_weights())) {
    return {best, least};
  }
  for (const LocalTile& tile : kLocalTiles) {
    if (!fits_local_memory(k.limits, tile.threads(), tile.vectors(product) * kVectorBytes))
      continue;
    const double groups = real(ceil_div(tile.groups(product), k.limits.units)) + kIdleGroups;
    const int64_t terms = round_up(depth, tile.depth) + kFillingTerms;
    const double time = groups * real(tile.rows() * tile.columns() * terms) / tile.speed;
    if (time >= least) continue;
    least = time;
    best = &tile;
  }
  return {best, least};
}

// An operand, and what the kernel calls its things.
struct Side {
  size_t operand;
  std::string_view name, line, lines, first_line, staged;
  bool by_depth;  // A vector is four terms of one line, and not one term of four lines.
};

// Lines beyond the edge repeat the last ones.
void fetch_side(Writer& k, const ProductWriter& product, const LocalTile& tile, const Side& side) {
  const int64_t width =
      side.operand == 0 || side.by_depth ? product.left_width() : product.column_width();
  k.line(R"({0} {1}[{2} / SWEEP][4] = {{{{0}}}};
    EACH(turn, {2} / SWEEP) EACH(part, 4 / {3}) {{)",
         register_type(sum_type(k.result().dtype)), side.name, side.lines, width);
  if (side.by_depth) {
    k.line(R"(const int {0} = min({1} + turn * SWEEP + thread / (DEPTH / 4), {0}s - 1);
      const int position = first + thread % (DEPTH / 4) * 4 + part * {2};)",
           side.line, side.first_line, width);
  } else {
    k.line(R"(const int item = turn * THREADS + thread, position = first + item / ({3} / 4);
      const int {0} = min({1} + item % ({3} / 4) * 4 + part * {2}, {0}s - {2});)",
           side.line, side.first_line, width, side.lines);
  }
  if (side.operand == 0) product.find_tap("first", tile.depth);
  Point point = side.operand == 0 ? product.left(width)
                                  : product.right_at_position(width, "first", tile.depth);
  k.open("if (position < depth{})", point.guard.empty() ? "" : " && inside");
  point.guard.clear();
  k.line("EACH(j, {0}) {1}[turn][part * {0} + j] = {2};", width, side.name,
         product.read(side.operand, point));
  k.close(2);
}

// In local memory a vector is always one term of four lines.
void stage_side(Writer& k, const Side& side) {
  if (!side.by_depth) {
    return k.line(
        "EACH(turn, {} / SWEEP) staged[{} + turn * THREADS + thread].whole = joined({}[turn]);",
        side.lines, side.staged, side.name);
  }
  k.line(R"(EACH(turn, {0} / SWEEP) {{
      const int line = turn * SWEEP + thread / (DEPTH / 4), band = {1} + thread % (DEPTH / 4) * {0}_BAND;
      EACH(j, 4) staged[band + j * ({0} / 4) + line / 4].part[line % 4] = {2}[turn][j];
    }})",
         side.lines, side.staged, side.name);
}

void multiply_staged(Writer& k, DType dtype) {
  k.text("if (first > 0) {");
  k.unroll(k.limits.unrolled_terms / kFloats);
  k.line(R"(for (int turn = 0; turn < DEPTH / 4 / SLICES; ++turn) EACH(term, 4) {{
    const int band = slice * (DEPTH / 4 / SLICES) + turn, lefts = STAGE - filled + band * ROWS_BAND;
    const int rights = STAGE - filled + DEPTH / 4 * ROWS_BAND + band * COLUMNS_BAND;
    {} a[4 * HIGH], b[4 * WIDE];
    EACH(i, HIGH) spread(a + 4 * i, staged[lefts + term * (ROWS / 4) + i * DOWN + down].whole);
    EACH(j, WIDE) spread(b + 4 * j, staged[rights + term * (COLUMNS / 4) + j * ACROSS + across].whole);
    EACH(i, 4 * HIGH) EACH(j, 4 * WIDE) {}
  }}
}})",
         register_type(dtype), add_product(dtype, "sum[i][j]", "a[i]", "b[j]"));
}

// One block after the other. Slices add up in local memory, and share the block's rows.
void write_blocks(Writer& k, const ProductWriter& product, const LocalTile& tile, int64_t width) {
  const int64_t turns = kFloats / tile.slices * kFloats / width;
  k.text(R"(
    EACH(high, HIGH) EACH(wide, WIDE) {
    const int upper = top + (high * DOWN + down) * 4 + slice, leftmost = side + (wide * ACROSS + across) * 4;)");
  // Beyond the edge it is quickest to repeat the last results' loads, but those may be of weights
  // that another thread updates.
  const std::string locate =
      product.has_weights() && !product.is_gradient()
          ? R"(const int row = min(upper + turn / (4 / WIDTH) * SLICES, rows - 1);
      const int column = min(leftmost + turn % (4 / WIDTH) * WIDTH, columns - WIDTH);)"
          : fmt::format(
                R"(const int row = upper + turn / (4 / WIDTH) * SLICES, column = leftmost + turn % (4 / WIDTH) * WIDTH;
      if (!({})) continue;)",
                product.has_result());
  if (!product.is_partial()) k.preload(product.result(width), turns, locate);
  if (tile.slices > 1) {
    k.text("EACH(i, 4) staged[i * THREADS + thread].whole = joined(sum[high * 4 + i] + wide * 4);");
    k.barrier();
  }
  k.open("EACH(turn, {})", turns);
  k.text(R"(const int line = turn / (4 / WIDTH) * SLICES, part = turn % (4 / WIDTH) * WIDTH;
    const int row = upper + line, column = leftmost + part;)");
  k.open("if ({})", product.has_result());
  if (tile.slices > 1) {
    k.line(R"({} total[4], some[4];
      EACH(from, SLICES) {{
        spread(some, staged[(line + slice) * THREADS + from * DOWN * ACROSS + own].whole);
        EACH(j, 4) total[j] = from == 0 ? some[j] : total[j] + some[j];
      }})",
           register_type(sum_type(k.result().dtype)));
  }
  product.write(width,
                tile.slices > 1 ? "total[part + j]" : "sum[high * 4 + line][wide * 4 + part + j]");
  k.close(2);
  if (tile.slices > 1) k.barrier();
  k.close();
}

void declare_tile(Writer& k, const ProductWriter& product, const LocalTile& tile, int64_t width) {
  k.constant("HIGH", tile.high);
  k.constant("WIDE", tile.wide);
  k.constant("DOWN", tile.down);
  k.constant("ACROSS", tile.across);
  k.constant("SLICES", tile.slices);
  k.constant("DEPTH", tile.depth);
  k.constant("ROWS_BAND", tile.left_band(product));
  k.constant("COLUMNS_BAND", tile.right_band(product));
  k.constant("STAGE", tile.stage(product));
  k.constant("WIDTH", width);
  product.declare_extents();
  k.text(
      R"(enum { ROWS = 4 * HIGH * DOWN, COLUMNS = 4 * WIDE * ACROSS, THREADS = DOWN * ACROSS * SLICES };
    enum { SWEEP = THREADS / (DEPTH / 4) };
    const int tiles = (columns - 1) / COLUMNS + 1, each_batch = tiles * ((rows - 1) / ROWS + 1);
    const int top = group % each_batch / tiles * ROWS, side = group % tiles * COLUMNS;
    const int slice = SLICES == 1 ? 0 : thread / (DOWN * ACROSS), own = thread - slice * DOWN * ACROSS;
    // Four neighbours make a square, so that each vector which they read serves two of them.
    const int down = own / (2 * ACROSS) * 2 + own % 2, across = own / 2 % ACROSS;)");
  product.locate("group / each_batch");
}

}  // namespace

double time_of_tiles(const Writer& k, const ProductWriter& product) {
  return choose_local_tile(k, product).time;
}

bool write_in_local_memory(Writer& k, const ProductWriter& product) {
  const DType dtype = sum_type(k.result().dtype);
  const LocalTile* const tile = choose_local_tile(k, product).tile;
  if (!tile) return false;
  const int64_t width = product.column_width();
  k.launch(product.name, tile->groups(product), tile->threads());
  k.keep_resident(ceil_div(kResidentThreads, tile->threads()));
  if (!product.is_gradient()) k.pack(k.operand(1), product.by_depth());
  declare_tile(k, product, *tile, width);
  declare_four(k, dtype);
  k.local_array("Four", "staged", tile->vectors(product));
  k.line("\n{} sum[4 * HIGH][4 * WIDE] = {{{{0}}}};", register_type(dtype));
  k.unroll(1);
  k.text(
      "for (int first = 0, filled = 0; first < depth + DEPTH; first += DEPTH, filled = STAGE - "
      "filled) {");
  const Side sides[] = {{0, "left", "row", "ROWS", "top", "filled", !product.is_gradient()},
                        {1, "right", "column", "COLUMNS", "side", "filled + DEPTH / 4 * ROWS_BAND",
                         product.has_right_by_depth()}};
  for (const Side& side : sides) fetch_side(k, product, *tile, side);
  multiply_staged(k, dtype);
  for (const Side& side : sides) stage_side(k, side);
  k.barrier();
  k.close();
  write_blocks(k, product, *tile, width);
  return true;
}

}  // namespace rabbet::gpu
