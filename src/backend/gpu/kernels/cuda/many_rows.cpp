// A Projection of many rows on tensor cores. Each warp decodes one tile of weights into registers,
// and multiplies it by all the group's rows, which lie in shared memory. Both flow through a ring
// of stages: while one step is multiplied the next is decoded, and AHEAD more are loading. A group
// takes its jobs one after the other, and the ring runs on while it writes a job's results.
#include <algorithm>
#include <numeric>

#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/cuda/tensor_cores.h"

namespace rabbet::gpu {
namespace {

struct ManyRowsTile {
  int64_t rows, warps;
  bool by_warp_groups = false;
  int64_t stages = 0;

  int64_t jobs(const ProjectionWriter& projection) const {
    return ceil_div(projection.rows, rows) * ceil_div(projection.layout.tiles(), warps);
  }
  int64_t stage_bytes(const SpanLayout& layout) const {
    return rows * SpanLayout::kSpan * 2 + warps * layout.record_bytes();
  }
  // The sums of so many rows pass through shared memory at a time.
  int64_t chunk() const { return warps * 8; }
  int64_t sums_bytes() const { return chunk() * (warps * SpanLayout::kTile + 4) * 4; }
};

constexpr ManyRowsTile kManyRowsTiles[] = {{256, 8, true}, {192, 8, true}, {128, 8, true},
                                           {128, 4, true}, {64, 4, true},  {128, 8},
                                           {64, 4},        {32, 4}};
// Two stages are in use, and the others load.
constexpr int64_t kUsedRowStages = 2, kMostRowStages = 8;

// In cycles of a multiprocessor. A step takes its arithmetic, its loads or its latency.
int64_t cycles_of(const ManyRowsTile& tile, const ProjectionWriter& projection, int64_t units) {
  constexpr int64_t kBytesOfCycle = 48, kStepLatency = 300;
  const int64_t sums = tile.rows * tile.warps;
  const int64_t step =
      std::max({sums / (tile.by_warp_groups ? 2 : 1),
                tile.stage_bytes(projection.layout) / kBytesOfCycle, kStepLatency});
  return ceil_div(tile.jobs(projection), units) *
         (step * projection.parts * projection.layout.spans() + 2 * sums);
}

ManyRowsTile choose_many_rows_tile(Writer& k, const ProjectionWriter& projection) {
  const SpanLayout& layout = projection.layout;
  std::vector<ManyRowsTile> tiles;
  for (ManyRowsTile tile : kManyRowsTiles) {
    tile.stages = std::min({(k.limits.local_bytes - tile.sums_bytes()) / tile.stage_bytes(layout),
                            kUsedRowStages + projection.parts * layout.spans(), kMostRowStages});
    if (tile.stages <= kUsedRowStages || (tile.by_warp_groups && !k.limits.warp_groups)) continue;
    const auto cycles = [&](const ManyRowsTile& each) {
      return cycles_of(each, projection, k.limits.units);
    };
    tiles.insert(std::ranges::upper_bound(tiles, cycles(tile), {}, cycles), tile);
  }
  return tiles[k.choose(tiles.size())];
}

// Four warps multiply at once, and each gets the same sums as it would by itself.
// The weights' registers are not wanted again, which matters: NVRTC 13.0 may overwrite them.
void multiply_by_warp_groups(Writer& k, int64_t rows) {
  const int64_t a = rows / 2;
  k.function("void", "multiply_add_together", "float (*sum)[4], const uint* a, ulong b",
             warp_group_product(rows, fmt::format("{{%{}, %{}, %{}, %{}}}, %{}, 1, 1, 1, 0", a,
                                                  a + 1, a + 2, a + 3, a + 4)) +
                 R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));)");
  declare_describe(k);
  k.text(R"(const ulong b = describe(place(passed, 0, 0));
    EACH(pair, 16) asm volatile("" : "+r"(a[pair]));
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    EACH(i, 4) multiply_add_together(sum, a + 4 * i, b + 2 * i);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");)");
}

// Each loads a step of a job into the stage that comes after so many have passed.
void declare_row_stagers(Writer& k, const ProjectionWriter& projection,
                         const std::string& weights) {
  k.line(
      R"(// A line's vectors are permuted by its number, so that a column of them covers all banks.
            const auto place = [&](uint passed, int line, int inner) {{
              return (ushort*)memory + (passed % STAGES * ROWS + line) * 64 + (inner ^ line % 8 * 8);
            }};
            const auto record = [&](uint passed) {{
              return (uint*)(memory + STAGES * ROWS * 8) + (passed % STAGES * WARPS + warp) * RECORD;
            }};
            const auto stage_weights = [&](uint passed, int side, int step) {{
              const uint* const from = {} + (min(side * WARPS + warp, TILES - 1) * SPANS + step / PARTS) * RECORD;
              EACH(i, (RECORD + 127) / 128) if (const int word = i * 128 + lane * 4; word < RECORD) {{
                copy_async((ushort*)(record(passed) + word), (const ushort*)(from + word), true);
              }}
            }};
            const auto stage_terms = [&](uint passed, int top, int step) {{
              EACH(sweep, ROWS * 8 / THREADS) {{
                const int line = sweep * (THREADS / 8) + thread / 8, inner = thread % 8 * 8;
                ushort* const to = place(passed, thread / 8, inner) + sweep * THREADS * 8;)",
      weights);
  const int64_t depth = projection.layout.depth, width = std::gcd(depth, kHalves);
  const auto locate = [&] {
    k.line("const int row = min(top + line, rows - 1), term = step / PARTS * 64 + inner{};",
           width < kHalves ? fmt::format(" + part * {}", width) : "");
    k.line("const bool wanted = {};",
           depth % SpanLayout::kSpan == 0 ? "true" : fmt::format("term < {}", depth));
    Point point = projection.input(width, "wanted");
    point.coordinates[0].text = "(step % PARTS)";
    return point;
  };
  stage(k, k.operand(0), "to", width, locate, false, projection.terms.dtype);
  k.text("}\n};");
}

void multiply_job(Writer& k, const ManyRowsTile& tile) {
  k.text(R"(float sum[ROWS / 8][4] = {};
            const auto multiply = [&](int step, uint* a) {
              await_all_but<AHEAD - 1>();)");
  if (tile.by_warp_groups)
    k.text(R"(asm volatile("fence.proxy.async.shared::cta;" ::: "memory");)");
  k.text(R"(__syncthreads();
            const Weights w = load_weights(record(passed), lane);
            EACH(pair, 16) a[pair] = two_weights(&w, pair);)");
  if (tile.by_warp_groups) multiply_by_warp_groups(k, tile.rows);
  k.text(R"(if (const bool same = step + AHEAD < STEPS; same || job + groups < jobs) {
              stage_weights(passed + AHEAD, same ? side : next_side, step + AHEAD - (same ? 0 : STEPS));
              stage_terms(passed + AHEAD, same ? top : next_top, step + AHEAD - (same ? 0 : STEPS));
            }
            commit();)");
  k.text(tile.by_warp_groups ? R"(asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");)"
                             : R"(EACH(half, 2) EACH(n, ROWS / 8) {
      uint b[4];
      load_matrices(b, place(passed, n * 8 + lane % 8, half * 32 + lane / 8 * 8));
      EACH(j, 2) multiply_add(sum[n], a + 8 * half + 4 * j, b + 2 * j);
    })");
  k.text(R"(++passed;
            };
            uint even[16], odd[16];
            #pragma unroll 1
            for (int step = 0; step + 1 < STEPS; step += 2) multiply(step, even), multiply(step + 1, odd);
            if (STEPS % 2 == 1) multiply(STEPS - 1, even);)");
  if (tile.by_warp_groups) {
    k.text(R"(asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
              EACH(n, ROWS / 8) EACH(i, 4) asm volatile("" : "+f"(sum[n][i]));)");
  }
}

// The sums turn in shared memory, so that the epilogue works on vectors of a row.
void write_job(Writer& k, ProjectionWriter& projection, int64_t width, int64_t turns) {
  k.text(R"(
            #pragma unroll 1
            for (int first = 0; first < ROWS; first += CHUNK) {)");
  k.preload(projection.result(width), turns,
            R"(const int row = min(top + first + own_row(turn), rows - 1);
                                                const int column = min(side * RESULTS + own, columns - WIDTH);)");
  k.text(R"(if (first > 0) __syncthreads();
            EACH(chunk, ROWS / CHUNK) if (chunk * CHUNK == first) EACH(n, CHUNK / 8) EACH(i, 4) {
              sums[(n * 8 + lane % 4 * 2 + i % 2) * LINES + warp * 16 + i / 2 * 8 + lane / 4] = sum[chunk * CHUNK / 8 + n][i];
            }
            __syncthreads();)");
  k.open("EACH(turn, {})", turns);
  k.text(R"(const int row = top + first + own_row(turn), column = side * RESULTS + own;
            if (row >= rows || column >= columns) continue;)");
  projection.write_result(projection.result(width),
                          "total[which][j] = ((const Vector<float, WIDTH>*)(sums + own_row(turn) * "
                          "LINES + line - j))->part[j];");
  k.close(2);
}

}  // namespace

void write_for_many_rows(Writer& k, ProjectionWriter& projection) {
  const SpanLayout& layout = projection.layout;
  const ManyRowsTile tile = choose_many_rows_tile(k, projection);
  const int64_t results = tile.warps * projection.tile_results(), threads = tile.warps * kWarp;
  const int64_t width = std::gcd(projection.results(), kFloats),
                ring = tile.stages * tile.stage_bytes(layout);
  k.launch("projection", std::min(tile.jobs(projection), k.limits.units), threads,
           ring + tile.sums_bytes());
  use_tensor_cores(k, projection.terms.dtype);
  const std::string weights = projection.declare_weights();
  projection.declare_pairs();
  k.constant("ROWS", tile.rows);
  k.constant("WARPS", tile.warps);
  k.constant("CHUNK", tile.chunk());
  k.constant("PARTS", projection.parts);
  k.constant("TILES", layout.tiles());
  k.constant("SPANS", layout.spans());
  k.constant("STAGES", tile.stages);
  k.constant("RESULTS", results);
  k.constant("WIDTH", width);
  k.constant("columns", projection.results());
  k.extent("rows", projection.rows);
  k.line(
      R"(enum {{ THREADS = 32 * WARPS, STEPS = PARTS * SPANS, AHEAD = STAGES - 2, LINES = WARPS * 16 + 4 }};
            const int tops = (rows - 1) / ROWS + 1, jobs = tops * ((TILES - 1) / WARPS + 1), groups = gridDim.x;
            const int own = thread * WIDTH % RESULTS;
            const auto own_row = [&](int turn) {{ return (turn * THREADS + thread) * WIDTH / RESULTS; }};
            float* const sums = (float*)(memory + {});)",
      ring / kVectorBytes);
  declare_row_stagers(k, projection, weights);
  k.text("\nEACH(step, AHEAD) stage_weights(step, group / tops, step);");
  k.wait_for_inputs();
  k.text(R"(EACH(step, AHEAD) stage_terms(step, group % tops * ROWS, step), commit();
            uint passed = 0;
            #pragma unroll 1
            for (int job = group; job < jobs; job += groups) {
              const int top = job % tops * ROWS, side = job / tops;
              const int next_top = (job + groups) % tops * ROWS, next_side = (job + groups) / tops;)");
  multiply_job(k, tile);
  write_job(k, projection, width, tile.chunk() * results / (threads * width));
  k.close();
}

}  // namespace rabbet::gpu
