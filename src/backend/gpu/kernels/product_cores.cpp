// A product on tensor cores. Tiles of both operands flow through a ring of stages in shared memory;
// the weights start to load before the kernel waits for its inputs. All sums then meet in shared
// memory, so that the epilogue works on whole vectors and a cluster needs no scratch.
#include <algorithm>

#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/product_tiles.h"
#include "backend/gpu/kernels/tensor_cores.h"

namespace rabbet::gpu {
namespace {

constexpr std::string_view kInCluster =
    R"cuda(__device__ inline float* in_group(int rank, float* own) {
  float* other;
  asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(own), "r"(rank));
  return other;
})cuda";

void declare_sizes(Writer& k, const Product& product, const CoreTile& tile, int64_t width) {
  k.constant("ROWS", tile.rows);
  k.constant("COLUMNS", tile.columns);
  k.constant("DEPTH", tile.depth);
  k.constant("DOWN", tile.down);
  k.constant("ACROSS", tile.across);
  k.constant("SLICES", tile.slices);
  k.constant("SPLIT", tile.split);
  k.constant("STEPS", tile.steps);
  k.constant("STAGES", tile.stages);
  k.constant("WIDTH", width);
  k.extent("rows", product.rows);
  k.extent("columns", product.columns);
  k.extent("channels", product.channels);
  k.extent("depth", product.taps * product.channels);
  k.text(
      R"(enum { THREADS = 32 * DOWN * ACROSS * SLICES, PITCH = DEPTH + 8, SWEEP = THREADS / (DEPTH / 8) };
            enum { HIGH = ROWS / DOWN / 16, WIDE = COLUMNS / ACROSS / 16, OWNED = ROWS / SPLIT };
            const int rank = group % SPLIT, tiles = (columns - 1) / COLUMNS + 1;
            const int top = group / SPLIT / tiles * ROWS, side = group / SPLIT % tiles * COLUMNS;
            const int slice = warp / (DOWN * ACROSS);
            const int warp_top = warp / ACROSS % DOWN * HIGH * 16, warp_side = warp % ACROSS * WIDE * 16;
            ushort* const ring = (ushort*)memory;)");
  k.line("float* const sums = (float*)memory + {};", tile.sums_offset() / 4);
}

// A sweep of the threads moves one vector each, of SWEEP lines of the tile.
void open_stager(Writer& k, std::string_view name, std::string_view lines, std::string_view first) {
  k.open("\nconst auto {} = [&](int step)", name);
  k.open("EACH(sweep, ({} - 1) / SWEEP + 1)", lines);
  k.text(
      "const int line = sweep * SWEEP + thread / (DEPTH / 8), inner = thread % (DEPTH / 8) * 8;");
  k.line("if ({0} % SWEEP != 0 && line >= {0}) break;", lines);
  k.text("const int start = (rank * STEPS + step) * DEPTH + inner;");
  k.line("ushort* const to = ring + (step % STAGES * (ROWS + COLUMNS) + {}line) * PITCH + inner;",
         first);
}

void write_stagers(Writer& k, const Product& product) {
  const int64_t pitch = round_up(product.taps * product.channels, kHalves);
  k.pack(k.operand(1), product.by_column(pitch));
  open_stager(k, "stage_weights", "COLUMNS", "ROWS + ");
  k.text("const bool wanted = side + line < columns && start < depth;");
  k.line("copy_async(to, {} + (wanted ? (side + line) * {} + start : 0), wanted);\n}}\n}};",
         k.address(k.operand(1), {k.operand_shape(1)}), pitch);

  const int64_t width = k.width("channels", product.channels, kHalves);
  open_stager(k, "stage_inputs", "ROWS", "");
  k.open("EACH(part, {})", kHalves / width);
  k.line("const int row = top + line, position = start + part * {};", width);
  k.text(product.taps > 1 ? "const int tap = position / channels, channel = position % channels;"
                          : "const int tap = 0, channel = position;");
  Point left = product.left(width);
  k.line("const bool wanted = row < rows && position < depth{};",
         left.guard.empty() ? "" : " && inside");
  left.guard = "wanted";
  stage(k, k.operand(0), left, fmt::format("to + part * {}", width));
  k.text("}\n}\n};");
}

// Opens a loop over the vectors of the results that this thread writes.
void open_results(Writer& k) {
  k.text(R"(EACH(turn, (OWNED * COLUMNS / WIDTH - 1) / THREADS + 1) {
              const int item = (turn * THREADS + thread) * WIDTH, line = item / COLUMNS;
              const int row = top + rank * OWNED + line, column = side + item % COLUMNS;
              if (line < OWNED && row < rows && column < columns) {)");
}

void prefetch_epilogue(Writer& k, const Point& result) {
  if (k.epilogue_operands().empty()) return;
  open_results(k);
  for (const ValueId value : k.epilogue_operands()) {
    k.line(R"(asm volatile("prefetch.global.L1 [%0];" ::"l"({}));)", k.address(value, result));
  }
  k.close(2);
}

constexpr std::string_view kSteps = R"(
float sum[HIGH][2 * WIDE][4] = {};
#pragma unroll 1
for (int step = 0; step < STEPS; ++step) {
  await_all_but<STAGES - 2>();
  __syncthreads();
  if (STAGES <= STEPS && step + STAGES - 1 < STEPS) {
    stage_weights(step + STAGES - 1);
    stage_inputs(step + STAGES - 1);
  }
  commit();
  const ushort* const tile = ring + step % STAGES * (ROWS + COLUMNS) * PITCH + slice * (DEPTH / SLICES);
  EACH(inner, DEPTH / SLICES / 16) {
    uint a[HIGH][4], b[WIDE][4];
    EACH(i, HIGH) load_matrices(a[i], tile + (warp_top + i * 16 + lane % 16) * PITCH + inner * 16 + lane / 16 * 8);
    EACH(j, WIDE) load_matrices(b[j], tile + (ROWS + warp_side + j * 16 + lane / 16 * 8 + lane % 8) * PITCH + inner * 16 + lane / 8 % 2 * 8);
    EACH(i, HIGH) EACH(j, 2 * WIDE) multiply_add(sum[i][j], a[i], b[j / 2] + j % 2 * 2);
  }
}
)";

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
  k.text(split ? R"(asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");)"
               : k.dialect.barrier);
}

}  // namespace

bool suits_tensor_cores(const Writer& k, const Product& product) {
  const DType dtype = k.result().dtype;
  return k.half && k.limits.tensor_cores && (dtype == DType::f16 || dtype == DType::f32) &&
         product.batches == 1 && product.channels > 0 && k.graph.constant(k.operand(1));
}

void write_on_tensor_cores(Writer& k, const Product& product) {
  const CoreTile tile = choose_core_tile(k, product);
  const int64_t share = tile.rows * tile.columns / tile.split / tile.threads();
  const int64_t width = k.width("columns", product.columns, std::clamp<int64_t>(share, 2, kHalves));
  k.launch(product.name,
           ceil_div(product.rows, tile.rows) * ceil_div(product.columns, tile.columns) * tile.split,
           tile.threads(), tile.bytes());
  use_tensor_cores(k);
  declare_sizes(k, product, tile, width);
  if (tile.split > 1) {
    k.attribute(fmt::format("__cluster_dims__({})", tile.split));
    k.declare(kInCluster);
    k.text("// A group's memory may be written only once the group is known to run.");
    k.text(R"(asm volatile("barrier.cluster.arrive.relaxed;");)");
  }
  write_stagers(k, product);
  k.text("\nEACH(step, STAGES - 1) stage_weights(step);");
  k.wait_for_inputs();
  k.text("EACH(step, STAGES - 1) stage_inputs(step), commit();");
  prefetch_epilogue(k, product.result(width));
  k.text(kSteps);
  gather_sums(k, tile);
  open_results(k);
  k.text(R"(float total[WIDTH] = {};
            EACH(from, SPLIT * SLICES) {
              const auto some = *(const Vector<float, WIDTH>*)(sums + (from * OWNED + line) * (COLUMNS + 8) + item % COLUMNS);
              EACH(j, WIDTH) total[j] = from == 0 ? some.part[j] : total[j] + some.part[j];
            })");
  k.write(product.result(width), "total[j]");
  k.close(2);
}

}  // namespace rabbet::gpu
