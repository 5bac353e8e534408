// A product on tensor cores. Tiles of both operands flow through a ring of stages in shared memory;
// the weights start to load before the kernel waits for its inputs. All sums then meet in shared
// memory, so that the epilogue works on whole vectors and a cluster needs no scratch. An exact
// product also stages what halves lose of each operand, and sums three terms: a b + a_low b + a
// b_low.
#include <algorithm>

#include "backend/gpu/kernels/cuda/core_tile.h"
#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/cuda/streamed_product.h"
#include "backend/gpu/kernels/cuda/tensor_cores.h"
#include "backend/gpu/kernels/grid.h"

namespace rabbet::gpu {
namespace {

// With fewer channels, of a group or of two tensors, most of a fragment would be padding.
constexpr int64_t kLeastGroupChannels = kFragment / 4, kLeastTensorChannels = kFragment;
// The epilogue's operands load behind the products if each takes no more registers than this.
constexpr int64_t kSpareRegisters = 16;

constexpr std::string_view kInCluster =
    R"cuda(__device__ inline float* in_group(int rank, float* own) {
  float* other;
  asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(own), "r"(rank));
  return other;
})cuda";

void declare_sizes(Writer& k, const ProductWriter& product, const CoreTile& tile, int64_t width) {
  k.constant("ROWS", tile.rows);
  k.constant("COLUMNS", tile.columns);
  k.constant("DEPTH", tile.depth);
  k.constant("DOWN", tile.down);
  k.constant("ACROSS", tile.across);
  k.constant("SLICES", tile.slices);
  k.constant("SPLIT", tile.split);
  k.constant("STAGES", tile.stages);
  k.constant("WIDTH", width);
  k.constant("LINES", tile.lines());
  if (product.exact) k.constant("LOW", (tile.rows + tile.columns) * tile.depth);
  product.declare_extents();
  k.text(
      R"(enum { THREADS = 32 * DOWN * ACROSS * SLICES, SWEEP = THREADS / (DEPTH / 8) };
            enum { HIGH = ROWS / DOWN / 16, WIDE = COLUMNS / ACROSS / 16, OWNED = ROWS / SPLIT };
            const int steps = (depth - 1) / (DEPTH * SPLIT) + 1;
            const int rank = group % SPLIT, tiles = (columns - 1) / COLUMNS + 1;
            const int slice = warp / (DOWN * ACROSS);
            const int warp_top = warp % DOWN * HIGH * 16, warp_side = warp / DOWN % ACROSS * WIDE * 16;
            )");
  k.text(product.batches == 1 ? "const int tile = group / SPLIT;"
                              : R"(const int each_batch = tiles * ((rows - 1) / ROWS + 1);
                                   const int batch = group / SPLIT / each_batch, tile = group / SPLIT % each_batch;)");
  k.text("const int top = tile / tiles * ROWS, side = tile % tiles * COLUMNS;");
  const int64_t spread = std::min<int64_t>(tile.depth / kHalves, 8);
  k.text(
      R"(// A line's vectors are permuted by its number, so that a column of them covers all banks.
            const auto place = [&](int step, int line, int inner) {)");
  k.line(
      "return (ushort*)memory + (step % STAGES * LINES + line) * DEPTH + (inner ^ {} * "
      "8);\n}};",
      digit("line", std::to_string(8 / spread), std::to_string(spread)));
  k.line("float* const sums = (float*)memory + {};", tile.sums_offset() / 4);
}

// A sweep of the threads moves one vector each, of SWEEP lines of the tile. Neighbouring threads go
// along a line, or `across` the lines if that is how the operand lies.
void open_stager(Writer& k, std::string_view name, std::string_view lines, std::string_view first,
                 bool across = false) {
  k.open("\nconst auto {} = [&](int step)", name);
  k.open("EACH(sweep, ({} - 1) / SWEEP + 1)", lines);
  k.text(across ? "const int line = sweep * SWEEP + thread % SWEEP, inner = thread / SWEEP * 8;"
                : "const int line = sweep * SWEEP + thread / (DEPTH / 8), inner = thread % (DEPTH "
                  "/ 8) * 8;");
  k.line("if ({0} % SWEEP != 0 && line >= {0}) break;", lines);
  k.text("const int start = (rank * steps + step) * DEPTH + inner;");
  k.line("ushort* const to = place(step, {}line, inner);", first);
}

void stage_weights(Writer& k, const ProductWriter& product) {
  const int64_t pitch = round_up(product.taps * product.channels, kHalves);
  const Packing packing = product.by_column(pitch);
  k.pack(k.operand(1), packing);
  open_stager(k, "stage_weights", "COLUMNS", "ROWS + ");
  k.text("const bool wanted = side + line < columns && start < depth;");
  k.line("const ushort* const from = {} + (wanted ? ({}side + line) * {} + start : 0);",
         k.address(k.operand(1), {k.operand_shape(1)}),
         product.batches > 1 ? "batch * columns + " : "", pitch);
  k.text("copy_async(to, from, wanted);");
  if (product.exact) k.line("copy_async(to + LOW, from + {}, wanted);", packing.size / 2);
  k.text("}\n};");
}

// Operand 0 has a line for each row, and operand 1 one for each column.
void stage_operand(Writer& k, const ProductWriter& product, const CoreTile& tile, size_t operand) {
  const int64_t width = widest(product.channels, kHalves);
  const bool left = operand == 0;
  const bool across =
      left ? width == 1 && product.taps > 1
           : !k.is_vector(k.operand(1), product.right_by_depth(width), k.operand_dtype(1));
  open_stager(k, left ? "stage_inputs" : "stage_weights", left ? "ROWS" : "COLUMNS",
              left ? "" : "ROWS + ", across);
  const auto locate = [&] {
    k.line("const int {} + line, position = start{};", left ? "row = top" : "column = side",
           width < kHalves ? fmt::format(" + part * {}", width) : "");
    // Where a step lies within one tap, all threads share the work of finding it.
    const std::string_view tap = product.taps == 1 ? "0"
                                 : product.channels % tile.depth == 0
                                     ? "(rank * steps + step) / (channels / DEPTH)"
                                     : "position / channels";
    k.line("const int tap = {}, channel = position - tap * channels;", tap);
    Point point = left ? product.left(width) : product.right_by_depth(width);
    k.line("const bool wanted = {} && position < depth{};",
           left ? "row < rows" : "column < columns", point.guard.empty() ? "" : " && inside");
    point.guard = "wanted";
    return point;
  };
  stage(k, k.operand(operand), "to", width, locate, core_halves(k), product.exact);
  k.text("}\n};");
}

constexpr std::string_view kStageAhead = R"(if (STAGES <= steps && step + STAGES - 1 < steps) {
    stage_weights(step + STAGES - 1);
    stage_inputs(step + STAGES - 1);
  }
  commit();)";

void step_by_warps(Writer& k, bool exact) {
  k.barrier();
  k.text(kStageAhead);
  k.text(R"(EACH(part, DEPTH / SLICES / 16) {
    const int inner = slice * (DEPTH / SLICES) + part * 16;
    const auto left = [&](int i) { return place(step, warp_top + i * 16 + lane % 16, inner + lane / 16 * 8); };
    const auto right = [&](int j) { return place(step, ROWS + warp_side + j * 16 + lane / 16 * 8 + lane % 8, inner + lane / 8 % 2 * 8); };
    uint a[HIGH][4], b[WIDE][4];
    EACH(i, HIGH) load_matrices(a[i], left(i));
    EACH(j, WIDE) load_matrices(b[j], right(j));
    EACH(i, HIGH) EACH(j, 2 * WIDE) multiply_add(sum[i][j], a[i], b[j / 2] + j % 2 * 2);)");
  if (exact) {
    k.text(R"(uint a_low[HIGH][4], b_low[WIDE][4];
      EACH(i, HIGH) load_matrices(a_low[i], left(i) + LOW);
      EACH(j, WIDE) load_matrices(b_low[j], right(j) + LOW);
      EACH(i, HIGH) EACH(j, 2 * WIDE) multiply_add(sum[i][j], a_low[i], b[j / 2] + j % 2 * 2);
      EACH(i, HIGH) EACH(j, 2 * WIDE) multiply_add(sum[i][j], a[i], b_low[j / 2] + j % 2 * 2);)");
  }
  k.close();
}

// Four warps multiply 64 rows, and each gets the same sums as it would by itself.
void step_by_warp_groups(Writer& k, int64_t columns, bool exact) {
  declare_tile_product(k, columns);
  k.text(R"(asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    const ulong a = describe(place(step, warp_top / 64 * 64, 0)), b = describe(place(step, ROWS + warp_side, 0));
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    EACH(part, DEPTH / 16) multiply_add_together(sum[0], a + 2 * part, b + 2 * part);)");
  if (exact) {
    k.text(
        R"(EACH(part, DEPTH / 16) multiply_add_together(sum[0], a + LOW / 8 + 2 * part, b + 2 * part);
      EACH(part, DEPTH / 16) multiply_add_together(sum[0], a + 2 * part, b + LOW / 8 + 2 * part);)");
  }
  k.text(R"(asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");)");
  k.text(kStageAhead);
  k.text(R"(asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    EACH(j, 2 * WIDE) EACH(i, 4) asm volatile("" : "+f"(sum[0][j][i]));)");
}

// Each group of a cluster owns some of the rows, and gets every warp's sums for them.
void gather_sums(Writer& k, const CoreTile& tile) {
  const bool split = tile.split > 1;
  k.text(split ? R"(asm volatile("barrier.cluster.wait;" ::: "memory");)" : k.dialect.barrier);
  k.text(R"(EACH(i, HIGH) EACH(lower, 2) {
              const int line = warp_top + i * 16 + lower * 8 + lane / 4;
              if (top + line >= rows) continue;
              float* to = sums + ((rank * SLICES + slice) * OWNED + line % OWNED) * (COLUMNS + 8) + warp_side + lane % 4 * 2;)");
  if (split) k.text("to = in_group(line / OWNED, to);");
  k.text(
      R"(EACH(j, 2 * WIDE) *(float2*)(to + j * 8) = {sum[i][j][2 * lower], sum[i][j][2 * lower + 1]};
            })");
}

// Each thread writes one vector of the results a turn. Operands beyond the edge repeat the last.
constexpr std::string_view kLocateOperands =
    R"(const int row = min(top + rank * OWNED + own_line(turn), rows - 1);
  const int column = min(side + own_column, columns - WIDTH);)";

void write_results(Writer& k, const Point& result, const CoreTile& tile) {
  k.text(tile.split > 1
             ? R"(asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");)"
             : k.dialect.barrier);
  k.text(R"(EACH(turn, TURNS) {
              const int line = own_line(turn), row = top + rank * OWNED + line, column = side + own_column;
              if (line >= OWNED || row >= rows || column >= columns) break;
              float total[WIDTH];
              EACH(from, SPLIT * SLICES) {
                const auto some = *(const Vector<float, WIDTH>*)(sums + (from * OWNED + line) * (COLUMNS + 8) + own_column);
                EACH(j, WIDTH) total[j] = from == 0 ? some.part[j] : total[j] + some.part[j];
              })");
  k.write(result, "total[j]");
  k.close();
}

}  // namespace

bool suits_tensor_cores(const Writer& k, const ProductWriter& product) {
  const DType dtype = k.result().dtype;
  if (!k.half || !k.limits.tensor_cores || (!is_half(dtype) && dtype != DType::f32)) return false;
  if (product.has_weights())
    return product.channels >= (product.batches == 1 ? 1 : kLeastGroupChannels);
  return product.channels >= kLeastTensorChannels;
}

void write_on_tensor_cores(Writer& k, const ProductWriter& product) {
  if (is_picture_product(k, product)) return write_picture_product(k, product);
  const std::optional<BoxSource> boxes = streamed_rows(k, product);
  const auto chosen = choose_core_tile(k, product, boxes.has_value());
  if (const auto* const streamed = std::get_if<StreamedTile>(&chosen))
    return write_streamed(k, product, *streamed, *boxes);
  const auto& tile = std::get<CoreTile>(chosen);
  const int64_t share = tile.rows * tile.columns / tile.split / tile.threads();
  const int64_t width = widest(product.columns, std::clamp<int64_t>(share, 2, kHalves));
  launch_spread(k, product.name, tile.groups(product), tile.threads(), tile.bytes(), tile.alone);
  k.keep_resident(kResidentTiles);
  use_tensor_cores(k, core_halves(k));
  declare_sizes(k, product, tile, width);
  if (tile.split > 1) {
    k.attribute(fmt::format("__cluster_dims__({})", tile.split));
    k.declare(kInCluster);
    k.text("// A group's memory may be written only once the group is known to run.");
    k.text(R"(asm volatile("barrier.cluster.arrive.relaxed;");)");
  }
  stage_operand(k, product, tile, 0);
  if (product.has_weights()) {
    stage_weights(k, product);
  } else {
    stage_operand(k, product, tile, 1);
    k.wait_for_inputs();
  }
  k.text("\nEACH(step, STAGES - 1) stage_weights(step);");
  if (product.has_weights()) k.wait_for_inputs();
  k.text("EACH(step, STAGES - 1) stage_inputs(step), commit();");

  const Point result = product.result(width);
  const int64_t turns = ceil_div(std::max<int64_t>(share, 1), width);
  k.constant("TURNS", turns);
  k.text(R"(const int own_column = thread * WIDTH % COLUMNS;
            const auto own_line = [&](int turn) { return (turn * THREADS + thread) * WIDTH / COLUMNS; };)");
  if (turns * width <= kSpareRegisters) k.preload(result, turns, kLocateOperands);
  k.text(R"(
            float sum[HIGH][2 * WIDE][4] = {};
            #pragma unroll 1
            for (int step = 0; step < steps; ++step) {
              await_all_but<STAGES - 2>();)");
  if (tile.by_warp_groups) {
    step_by_warp_groups(k, tile.columns / tile.across, product.exact);
  } else {
    step_by_warps(k, product.exact);
  }
  k.text("}\n\n");
  // A depth at the bottom of its class may have fewer steps than were staged.
  if (!product.has_weights()) k.text("await_all_but<0>();");
  gather_sums(k, tile);
  k.preload(result, turns, kLocateOperands);
  write_results(k, result, tile);
}

}  // namespace rabbet::gpu
