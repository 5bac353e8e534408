// Tiles of both operands flow through a ring of stages in shared memory, as they are stored. Zero
// points are taken off at the end, in arithmetic that wraps as the result does:
//   sum (a - za) (b - zb) = sum a b - za sum b - zb sum (a - za)
// The columns are staged in such an order that a lane ends with SPAN neighbouring ones, and so
// writes whole vectors straight from its registers.
#include "backend/gpu/kernels/cuda/byte_product.h"

#include <algorithm>

#include "backend/gpu/kernels/cuda/tensor_cores.h"

namespace rabbet::gpu {
namespace {

constexpr int64_t kByteFragment = 32;  // The terms of one instruction.

struct ByteTile {
  int64_t high, wide;            // A warp's blocks of 16 x 16 sums.
  int64_t down, across, slices;  // Warps of a group; slices split each step's terms.
  int64_t depth, stages;         // Of a step, and of the ring; at most.
  int64_t least_load;            // It is taken if a hundred multiprocessors get so many groups.
  int64_t steps = 0;

  int64_t rows() const { return kFragment * high * down; }
  int64_t columns() const { return kFragment * wide * across; }
  int64_t threads() const { return kWarp * down * across * slices; }
  int64_t groups(const ProductWriter& product) const {
    return product.batches * ceil_div(product.rows, rows()) * ceil_div(product.columns, columns());
  }
  // The sums of all slices but the first take the stages' place.
  int64_t bytes() const {
    return std::max(std::min(stages, steps) * (rows() + columns()) * depth,
                    (slices - 1) * rows() * columns() * 4);
  }
};

// Largest first, by timings on an H200.
constexpr ByteTile kByteTiles[] = {
    {4, 2, 2, 4, 1, 128, 3, 100}, {2, 4, 4, 1, 1, 64, 4, 400}, {2, 2, 2, 2, 1, 128, 3, 100},
    {2, 2, 4, 1, 1, 64, 4, 100},  {1, 1, 2, 2, 2, 256, 4, 50}, {1, 1, 1, 1, 8, 512, 6, 0},
};
// The first tile spends too long on its epilogue for fewer terms.
constexpr int64_t kLeastDeepTerms = 256;

// True if the left operand is read byte by byte, under a window.
bool is_gathered(const ProductWriter& product) {
  return product.taps > 1 && product.channels % 2 == 1;
}

bool suits_byte_tile(const ByteTile& tile, const ProductWriter& product, int64_t units) {
  if (tile.columns() > std::max(kWarp, power_of_two(product.columns))) return false;
  // With a thread for each row, the compiler knows each byte's tap.
  if (is_gathered(product)) return tile.rows() == tile.threads();
  if (&tile == kByteTiles && product.taps * product.channels < kLeastDeepTerms) return false;
  return tile.rows() <= std::max(kWarp, power_of_two(product.rows)) &&
         100 * tile.groups(product) >= tile.least_load * units;
}

ByteTile choose_byte_tile(const Writer& k, const ProductWriter& present) {
  const ProductWriter product = present.largest();
  ByteTile tile = *std::ranges::find_if(kByteTiles, [&](const ByteTile& each) {
    return suits_byte_tile(each, product, k.limits.units);
  });
  const int64_t depth = product.taps * product.channels;
  tile.depth = std::clamp(power_of_two(depth), kByteFragment, tile.depth);
  tile.slices = std::min(tile.slices, tile.depth / kByteFragment);
  tile.steps = ceil_div(depth, tile.depth);
  tile.stages = std::min(tile.stages, tile.steps + 1);
  return tile;
}

void declare_byte_helpers(Writer& k) {
  const auto sign = [&](size_t operand) { return is_signed(k.operand_dtype(operand)) ? 's' : 'u'; };
  k.function("void", "multiply_bytes", "uint* sum, const uint* a, const uint* b",
             fmt::format(
                 R"(// sum[16x8] += a[16x32] b[32x8]
    asm("mma.sync.aligned.m16n8k32.row.col.s32.{}8.{}8.s32 {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
    : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
    : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));)",
                 sign(0), sign(1)));
  for (const size_t operand : {0, 1}) {
    k.function(
        "void", operand == 0 ? "add_left" : "add_right", "uint& total, uint four",
        fmt::format(R"(asm("dp4a.{}32.u32 %0, %1, 0x01010101, %0;" : "+r"(total) : "r"(four));)",
                    sign(operand)));
  }
  k.function("uint", "over_quad", "uint total",
             "EACH(bit, 2) total += __shfl_xor_sync(0xffffffff, total, 1 << bit);\nreturn total;");
}

void declare_byte_tile(Writer& k, const ProductWriter& product, const ByteTile& tile) {
  k.constant("HIGH", tile.high);
  k.constant("WIDE", tile.wide);
  k.constant("DOWN", tile.down);
  k.constant("ACROSS", tile.across);
  k.constant("SLICES", tile.slices);
  k.constant("DEPTH", tile.depth);
  k.constant("STAGES", tile.stages);
  product.declare_extents();
  k.text(R"(enum { ROWS = 16 * HIGH * DOWN, COLUMNS = 16 * WIDE * ACROSS, SPAN = 4 * WIDE };
    enum { THREADS = 32 * DOWN * ACROSS * SLICES };
    const int steps = (depth - 1) / DEPTH + 1, tiles = (columns - 1) / COLUMNS + 1;)");
  k.text(product.batches == 1 ? "const int tile = group;"
                              : R"(const int each_batch = tiles * ((rows - 1) / ROWS + 1);
                                   const int batch = group / each_batch, tile = group % each_batch;)");
  const int64_t spread = std::min<int64_t>(tile.depth / kVectorBytes, 8);
  k.line(R"(const int top = tile / tiles * ROWS, side = tile % tiles * COLUMNS;
    const int slice = SLICES == 1 ? 0 : warp / (DOWN * ACROSS);
    const int warp_top = warp % DOWN * HIGH * 16, warp_side = warp / DOWN % ACROSS * WIDE * 16;
    const int own_top = top + warp_top + lane / 4, own_side = side + warp_side + lane % 4 * SPAN;
    const auto column_of = [&](uint line) {{
      return side + (int)(line / (4 * SPAN) * 4 * SPAN + line % 8 / 2 * SPAN + line % (4 * SPAN) / 8 * 2 + line % 2);
    }};
    // A line's vectors are permuted by its number, so that a column of them covers all banks.
    const auto place = [&](uint step, uint line, uint inner) {{
      return (ushort*)((uchar*)memory + (step % STAGES * (ROWS + COLUMNS) + line) * DEPTH + (inner ^ {} * 16));
    }};)",
         digit("line", std::to_string(8 / spread), std::to_string(spread)));
}

// A sweep of the threads moves one vector each. Neighbouring threads go along a line, or `across`
// the lines if that is how the operand lies.
void open_byte_stager(Writer& k, bool left, bool across) {
  const std::string_view lines = left ? "ROWS" : "COLUMNS";
  k.line(R"(
    const auto {0} = [&](int step) {{
    EACH(sweep, ({1} * DEPTH / 16 - 1) / THREADS + 1) {{
    const int item = sweep * THREADS + thread % THREADS;
    if (item >= {1} * DEPTH / 16) break;)",
         left ? "stage_left" : "stage_right", lines);
  if (across) {
    k.line("const int line = item % {0}, inner = item / {0} * 16;", lines);
  } else {
    k.text("const int line = item / (DEPTH / 16), inner = item % (DEPTH / 16) * 16;");
  }
  k.line("const int first = step * DEPTH, {};\nushort* const to = place(step, {}line, inner);",
         left ? "row = min(top + line, rows - 1)" : "column = min(column_of(line), columns - 1)",
         left ? "" : "ROWS + ");
}

void stage_byte_weights(Writer& k, ProductWriter product) {
  const int64_t pitch = round_up(product.taps * product.channels, kVectorBytes);
  product.exact = false;
  Packing packing = product.by_column(pitch);
  packing.dtype = k.operand_dtype(1);
  k.pack(k.operand(1), packing);
  open_byte_stager(k, false, false);
  k.line(R"(const bool wanted = first + inner < depth;
    copy_async(to, (const ushort*)({} + ({}column) * {} + (wanted ? first + inner : 0)), wanted);
    }}
    }};)",
         k.address(k.operand(1), {k.operand_shape(1)}),
         product.batches > 1 ? "batch * columns + " : "", pitch);
}

// What is not wanted is zero, or `padding` under a window.
void stage_bytes(Writer& k, const ProductWriter& product, const ByteTile& tile, size_t operand) {
  const ValueId value = k.operand(operand);
  const DType dtype = k.operand_dtype(operand);
  const int64_t width = widest(product.channels, kVectorBytes);
  const bool left = operand == 0, padded = left && product.has_window();
  open_byte_stager(
      k, left,
      left ? is_gathered(product) : !k.is_vector(value, product.right_by_depth(width), dtype));
  k.line(R"(Vector<uchar, 16> bytes;
    EACH(part, {}) {{
    const int position = first + inner + part * {};)",
         kVectorBytes / width, width);
  product.find_tap("first", tile.depth);
  Point point = left ? product.left(width) : product.right_by_depth(width);
  k.line("const bool wanted = position < depth{};", padded ? " && inside" : "");
  point.guard.clear();
  if (width < kVectorBytes || !k.is_vector(value, point, dtype)) {
    k.line("EACH(j, {0}) bytes.part[part * {0} + j] = {1};", width, padded ? "padding" : "0");
    k.text("if (wanted) {");
    k.line("EACH(j, {0}) bytes.part[part * {0} + j] = {1};", width, k.read(value, point));
    k.close(2);
    k.text("*(Vector<uchar, 16>*)to = bytes;");
  } else {
    point.guard = "wanted";
    if (padded)
      k.text("if (!wanted && padding != 0) *(uint4*)to = {padding, padding, padding, padding};");
    k.line("{}copy_async(to, (const ushort*){}, wanted);\n}}", padded ? "else " : "",
           k.address(value, point));
  }
  k.text("}\n};");
}

// A warp sums an operand's own terms only if it meets a zero point of the other that is not 0.
void read_zero_points(Writer& k, const ProductWriter& product, int64_t width) {
  k.text(R"(
    uint left_zero[2 * HIGH], right_zero[SPAN], any_left = 0, any_right = 0;
    EACH(i, 2 * HIGH) {
    const int row = min(own_top + 8 * i, rows - 1);)");
  k.line("any_left |= left_zero[i] = {};\n}}", product.read_zero(0, product.result(1)));
  k.text(R"(EACH(part, SPAN / WIDTH) {
    const int column = min(own_side + part * WIDTH, columns - WIDTH);)");
  k.line("EACH(j, WIDTH) any_right |= right_zero[part * WIDTH + j] = {};\n}}",
         product.read_zero(1, product.result(width)));
  k.text(
      "const bool sums_right = __any_sync(0xffffffff, any_left), sums_left = "
      "__any_sync(0xffffffff, any_right);");
}

constexpr std::string_view kByteSteps = R"(
uint sum[HIGH][2 * WIDE][4] = {}, left_total[2 * HIGH] = {}, right_total[2 * WIDE] = {};
#pragma unroll 1
for (int step = 0; step < steps; ++step) {
  await_all_but<STAGES - 2>();
  __syncthreads();
  if (step + STAGES - 1 < steps) stage_right(step + STAGES - 1), stage_left(step + STAGES - 1);
  commit();
  EACH(part, DEPTH / SLICES / 32) {
    const int inner = slice * (DEPTH / SLICES) + part * 32;
    uint a[HIGH][4], b[WIDE][4];
    EACH(i, HIGH) load_matrices(a[i], place(step, warp_top + i * 16 + lane % 16, inner + lane / 16 * 16));
    EACH(j, WIDE) load_matrices(b[j], place(step, ROWS + warp_side + j * 16 + lane / 16 * 8 + lane % 8, inner + lane / 8 % 2 * 16));
    EACH(i, HIGH) EACH(j, 2 * WIDE) multiply_bytes(sum[i][j], a[i], b[j / 2] + j % 2 * 2);
    if (sums_left) EACH(i, HIGH) EACH(n, 4) add_left(left_total[2 * i + n % 2], a[i][n]);
    if (sums_right) EACH(j, WIDE) EACH(n, 4) add_right(right_total[2 * j + n / 2], b[j][n]);
  }
}

const auto own = [&](int i, int j) -> uint& { return sum[i / 2][j / 2][i % 2 * 2 + j % 2]; };
if (sums_right) EACH(pair, SPAN / 2) {
  const uint total = over_quad(right_total[pair]);
  EACH(j, 2) {
    const uint of_column = __shfl_sync(0xffffffff, total, lane % 4 * 8 + j * 4);
    EACH(i, 2 * HIGH) own(i, 2 * pair + j) -= left_zero[i] * of_column;
  }
}
if (sums_left) EACH(i, 2 * HIGH) {
  const uint of_row = over_quad(left_total[i]) - (slice == 0 ? terms * left_zero[i] : 0);
  EACH(j, SPAN) own(i, j) -= right_zero[j] * of_row;
})";

constexpr std::string_view kJoinByteSlices = R"(await_all_but<0>();
__syncthreads();
enum { EACH_SLICE = THREADS / SLICES };
const auto slot = [&](int from, int i, int j) { return memory + (((from - 1) * HIGH + i) * 2 * WIDE + j) * EACH_SLICE + thread % EACH_SLICE; };
if (slice > 0) EACH(i, HIGH) EACH(j, 2 * WIDE) *slot(slice, i, j) = {sum[i][j][0], sum[i][j][1], sum[i][j][2], sum[i][j][3]};
__syncthreads();
if (slice > 0) return;
EACH(from, SLICES - 1) EACH(i, HIGH) EACH(j, 2 * WIDE) {
  const uint4 some = *slot(from + 1, i, j);
  sum[i][j][0] += some.x, sum[i][j][1] += some.y, sum[i][j][2] += some.z, sum[i][j][3] += some.w;
})";

// A lane writes its rows in passes of TURNS vectors. Operands beyond the edge repeat the last.
constexpr std::string_view kLocateTurn =
    R"(const int row = min(own_top + (pass * TURNS + turn) / (SPAN / WIDTH) * 8, rows - 1);
  const int column = min(own_side + turn % (SPAN / WIDTH) * WIDTH, columns - WIDTH);)";

constexpr std::string_view kOpenTurn = R"(EACH(turn, TURNS) {
  const int i = (pass * TURNS + turn) / (SPAN / WIDTH), part = turn % (SPAN / WIDTH) * WIDTH;
  const int row = own_top + i * 8, column = own_side + part;
  if (row >= rows || column >= columns) continue;)";

}  // namespace

bool suits_byte_cores(const Writer& k, const ProductWriter& product) {
  // With fewer channels, of a group or of two tensors, most of a fragment would be padding.
  constexpr int64_t kLeastOfGroup = 4, kLeastOfTensors = 16;
  const auto is_byte = [&](size_t operand) {
    return k.operand_dtype(operand) == DType::i8 || k.operand_dtype(operand) == DType::u8;
  };
  if (!k.limits.tensor_cores || !product.has_zero_points() || !is_byte(0) || !is_byte(1))
    return false;
  if (!product.has_weights()) return product.channels >= kLeastOfTensors;
  return product.channels >= (product.batches == 1 ? 1 : kLeastOfGroup);
}

void write_on_byte_cores(Writer& k, const ProductWriter& product) {
  // The epilogue's operands load together for so many sums of a lane.
  constexpr int64_t kSumsOfPass = 32;
  constexpr int64_t kBusyThreads = 512;  // Of a multiprocessor.
  const ByteTile tile = choose_byte_tile(k, product);
  const int64_t span = tile.wide * kFragment / 4, width = widest(product.columns, span);
  const int64_t sums = 2 * tile.high * span, passes = ceil_div(sums, kSumsOfPass);
  const int64_t turns = sums / passes / width;
  k.launch(product.name, tile.groups(product), tile.threads(), tile.bytes());
  k.keep_resident(kBusyThreads / tile.threads());
  k.text("__builtin_assume(thread >= 0);\n__builtin_assume(group >= 0);");
  use_tensor_cores(k);
  declare_byte_helpers(k);
  declare_byte_tile(k, product, tile);
  k.constant("WIDTH", width);
  k.constant("TURNS", turns);

  // Weights start to load before the kernel waits for its inputs.
  const bool early = product.has_weights() && (!product.has_window() || k.is_given(k.operand(2)));
  if (!early) k.wait_for_inputs();
  if (product.has_window()) {
    k.line("const uint padding = (uchar){} * 0x01010101u;",
           product.read_zero(0, product.result(1)));
  }
  k.line("const uint terms = {};", product.has_window() ? "steps * DEPTH" : "depth");
  stage_bytes(k, product, tile, 0);
  if (product.has_weights()) {
    stage_byte_weights(k, product);
  } else {
    stage_bytes(k, product, tile, 1);
  }
  k.text("\nEACH(step, STAGES - 1) stage_right(step);");
  if (early) k.wait_for_inputs();
  k.text("EACH(step, STAGES - 1) stage_left(step), commit();");

  const Point result = product.result(width);
  if (passes == 1) {
    k.text("const int pass = 0;");
    k.preload(result, turns, kLocateTurn);
  }
  read_zero_points(k, product, width);
  k.text(kByteSteps);
  // A depth at the bottom of its class may have fewer steps than were staged.
  k.text(tile.slices > 1 ? kJoinByteSlices : "await_all_but<0>();");
  k.open("\nEACH(pass, {})", passes);
  k.preload(result, turns, kLocateTurn);
  k.text(kOpenTurn);
  k.write(result, "own(i, part + j)");
  k.close(2);
}

}  // namespace rabbet::gpu
