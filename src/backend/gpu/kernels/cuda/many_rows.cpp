// A Projection of many rows on tensor cores. Each warp decodes one tile of weights into registers,
// and multiplies it by all the group's rows, which lie in shared memory. Both flow through a ring
// of stages: while one step is multiplied the next is decoded, and AHEAD more are loading.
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

  int64_t groups(const ProjectionWriter& projection) const {
    return ceil_div(projection.rows, rows) * ceil_div(projection.layout.tiles(), warps);
  }
  int64_t stage_bytes(const SpanLayout& layout) const {
    return rows * SpanLayout::kSpan * 2 + warps * layout.record_bytes();
  }
  int64_t bytes(const SpanLayout& layout) const {
    return std::max(stages * stage_bytes(layout), rows * (warps * SpanLayout::kTile + 4) * 4);
  }
};

constexpr ManyRowsTile kManyRowsTiles[] = {
    {256, 8, true}, {128, 8, true}, {128, 4, true}, {64, 4, true}, {128, 8}, {64, 4}, {32, 4}};
// Two stages are in use, and the others load.
constexpr int64_t kFewestRowStages = 3, kMostRowStages = 8;

// In cycles of a multiprocessor. A step takes its arithmetic, its loads or its latency.
int64_t cycles_of(const ManyRowsTile& tile, const ProjectionWriter& projection, int64_t units) {
  constexpr int64_t kBytesOfCycle = 48, kStepLatency = 300, kStartAndEnd = 3000;
  const int64_t arithmetic = tile.rows * tile.warps / (tile.by_warp_groups ? 2 : 1);
  const int64_t step =
      std::max({arithmetic, tile.stage_bytes(projection.layout) / kBytesOfCycle, kStepLatency});
  return ceil_div(tile.groups(projection), units) *
         (step * projection.parts * projection.layout.spans() + kStartAndEnd +
          tile.rows * tile.warps);
}

ManyRowsTile choose_many_rows_tile(Writer& k, const ProjectionWriter& projection) {
  std::vector<ManyRowsTile> tiles;
  for (ManyRowsTile tile : kManyRowsTiles) {
    tile.stages =
        std::min(k.limits.local_bytes / tile.stage_bytes(projection.layout), kMostRowStages);
    if (tile.stages >= kFewestRowStages && (k.limits.warp_groups || !tile.by_warp_groups))
      tiles.push_back(tile);
  }
  if (const int64_t forced = knob("T", -1); forced >= 0) return tiles[forced];
  std::ranges::stable_sort(tiles, {}, [&](const ManyRowsTile& tile) {
    return cycles_of(tile, projection, k.limits.units);
  });
  return tiles[k.choose(tiles.size())];
}

// Four warps multiply at once, and each gets the same sums as it would by itself.
void multiply_by_warp_groups(Writer& k, int64_t rows, DType dtype) {
  std::string places, sums;
  for (int64_t i = 0; i < rows / 2; ++i) {
    places += fmt::format("{}%{}", i > 0 ? ", " : "", i);
    sums += fmt::format("{}\"+f\"(sum[{}][{}])",
                        i == 0       ? ""
                        : i % 4 == 0 ? ",\n"
                                     : ", ",
                        i / 4, i % 4);
  }
  k.function("void", "multiply_add_together", "float (*sum)[4], const uint* a, ulong b",
             fmt::format("asm volatile(\"wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} \"\n"
                         "\"{{{2}}}, {{%{3}, %{4}, %{5}, %{6}}}, %{7}, 1, 1, 1, 0;\"\n: {8}\n"
                         ": \"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3]), \"l\"(b));",
                         rows, suffix(dtype), places, rows / 2, rows / 2 + 1, rows / 2 + 2,
                         rows / 2 + 3, rows / 2 + 4, sums));
  k.text(R"(// Lines of 128 bytes, permuted as `place` does it, in blocks of eight.
    const ulong b = shared_address(place(step, 0, 0)) / 16 | 1ul << 16 | 64ul << 32 | 1ul << 62;
    EACH(pair, 16) asm volatile("" : "+r"(a[pair]));
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    EACH(i, 4) multiply_add_together(sum, a + 4 * i, b + 2 * i);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");)");
}

}  // namespace

void write_for_many_rows(Writer& k, ProjectionWriter& projection) {
  const SpanLayout& layout = projection.layout;
  const ManyRowsTile tile = choose_many_rows_tile(k, projection);
  const int64_t results = tile.warps * projection.tile_results(),
                width = std::gcd(projection.results(), kFloats);
  k.launch("projection", tile.groups(projection), tile.warps * kWarp, tile.bytes(layout));
  use_tensor_cores(k);
  const std::string weights = projection.declare_weights();
  declare_core_terms(k, projection);
  k.constant("ROWS", tile.rows);
  k.constant("WARPS", tile.warps);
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
            const int tops = (rows - 1) / ROWS + 1, top = group % tops * ROWS, side = group / tops;
            // A line's vectors are permuted by its number, so that a column of them covers all banks.
            const auto place = [&](int step, int line, int inner) {{
              return (ushort*)memory + (step % STAGES * ROWS + line) * 64 + (inner ^ line % 8 * 8);
            }};
            const auto record = [&](int step) {{
              return (uint*)(memory + STAGES * ROWS * 8) + (step % STAGES * WARPS + warp) * RECORD;
            }};
            const auto stage_weights = [&](int step) {{
              const uint* const from = {} + (min(side * WARPS + warp, TILES - 1) * SPANS + step / PARTS) * RECORD;
              EACH(i, (RECORD + 127) / 128) if (const int word = i * 128 + lane * 4; word < RECORD) {{
                copy_async((ushort*)(record(step) + word), (const ushort*)(from + word), true);
              }}
            }};
            const auto stage_terms = [&](int step) {{
              EACH(sweep, ROWS * 8 / THREADS) {{
                const int line = sweep * (THREADS / 8) + thread / 8, inner = thread % 8 * 8;
                ushort* const to = place(step, thread / 8, inner) + sweep * THREADS * 8;)",
      weights);
  const int64_t terms = std::gcd(layout.depth, kHalves);
  stage(
      k, k.operand(0), "to", terms,
      [&] {
        k.line("const int row = min(top + line, rows - 1), term = step / PARTS * 64 + inner{};",
               terms < kHalves ? fmt::format(" + part * {}", terms) : "");
        k.line("const bool wanted = {};", layout.depth % SpanLayout::kSpan == 0
                                              ? "true"
                                              : fmt::format("term < {}", layout.depth));
        Point point = projection.input(terms, "wanted");
        point.coordinates[0].text = "(step % PARTS)";
        return point;
      },
      false, projection.terms.dtype);
  k.text("}\n};\n\nEACH(step, AHEAD) if (step < STEPS) stage_weights(step);");
  k.wait_for_inputs();
  k.text(R"(EACH(step, AHEAD) {
              if (step < STEPS) stage_terms(step);
              commit();
            }
            float sum[ROWS / 8][4] = {};
            const auto multiply = [&](int step, uint* a) {
              await_all_but<AHEAD - 1>();)");
  if (tile.by_warp_groups && knob("F", 1))
    k.text(R"(asm volatile("fence.proxy.async.shared::cta;" ::: "memory");)");
  k.text(R"(__syncthreads();
            const Weights w = load_weights(record(step), lane);
            EACH(pair, 16) a[pair] = two_weights(&w, pair);)");
  if (tile.by_warp_groups) multiply_by_warp_groups(k, tile.rows, projection.terms.dtype);
  k.text(
      "if (step + AHEAD < STEPS) stage_weights(step + AHEAD), stage_terms(step + "
      "AHEAD);\ncommit();");
  k.text(tile.by_warp_groups ? R"(asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");)"
                             : R"(EACH(half, 2) EACH(n, ROWS / 8) {
      uint b[4];
      load_matrices(b, place(step, n * 8 + lane % 8, half * 32 + lane / 8 * 8));
      EACH(j, 2) multiply_add_terms(sum[n], a + 8 * half + 4 * j, b + 2 * j);
    })");
  k.text(R"(};
            uint even[16], odd[16];
            #pragma unroll 1
            for (int step = 0; step + 1 < STEPS; step += 2) multiply(step, even), multiply(step + 1, odd);
            if (STEPS % 2 == 1) multiply(STEPS - 1, even);)");
  if (tile.by_warp_groups) {
    k.text(R"(asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
              EACH(n, ROWS / 8) EACH(i, 4) asm volatile("" : "+f"(sum[n][i]));)");
  }

  k.text(R"(
            // The sums turn in shared memory, so that the epilogue works on vectors of a row.
            __syncthreads();
            float* const sums = (float*)memory;
            EACH(n, ROWS / 8) EACH(i, 4) sums[(n * 8 + lane % 4 * 2 + i % 2) * LINES + warp * 16 + i / 2 * 8 + lane / 4] = sum[n][i];
            __syncthreads();
            const int own = thread * WIDTH % RESULTS;)");
  // The epilogue's operands may lie where its results go, so they are loaded ahead of some stores.
  const int64_t all = tile.rows * results / (tile.warps * kWarp * width),
                turns = std::min(all, knob("X", 8));
  const Point result = projection.result(width);
  k.line("#pragma unroll 1\nfor (int done = 0; done < {}; done += {}) {{", all, turns);
  k.text(
      "const auto own_row = [&](int turn) { return ((done + turn) * THREADS + thread) * WIDTH / "
      "RESULTS; };");
  k.preload(result, turns,
            "const int row = min(top + own_row(turn), rows - 1), column = min(side * RESULTS + "
            "own, columns - WIDTH);");
  k.open("EACH(turn, {})", turns);
  k.text(R"(const int row = top + own_row(turn), column = side * RESULTS + own;
            if (row >= rows || column >= columns) continue;)");
  projection.write_result(result,
                          "total[side][j] = ((const Vector<float, WIDTH>*)(sums + own_row(turn) * "
                          "LINES + line - j))->part[j];");
  k.close(2);
}

}  // namespace rabbet::gpu
