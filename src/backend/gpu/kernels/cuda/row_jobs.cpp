#include "backend/gpu/kernels/cuda/row_jobs.h"

#include <algorithm>
#include <numeric>

#include "backend/gpu/kernels/cuda/tensor_cores.h"

namespace rabbet::gpu {
namespace {

// Two stages are in use, and the others load.
constexpr int64_t kUsedRowStages = 2, kMostRowStages = 12;
// A team of warps turns its sums through shared memory, so many rows at a time.
constexpr int64_t kTeam = 4, kChunkRows = 64, kTeamPitch = kTeam * SpanLayout::kTile + 4;

int64_t stage_bytes(const RowJobs& jobs, const SpanLayout& layout) {
  return jobs.rows * SpanLayout::kSpan * 2 + jobs.warps * layout.record_bytes();
}

int64_t chunk_rows(const RowJobs& jobs) { return std::min(jobs.rows, kChunkRows); }
int64_t sums_bytes(const RowJobs& jobs) {
  return jobs.warps / kTeam * chunk_rows(jobs) * kTeamPitch * 4;
}

}  // namespace

RowJobs launch_row_jobs(Writer& k, ProjectionWriter& projection, std::span<const RowJobs> shapes,
                        const RowJobCosts& costs, int64_t more_threads) {
  constexpr int64_t kBytesOfCycle = 48, kBarrierBytes = 2 * kMostRowStages * 8;
  const SpanLayout& layout = projection.layout;
  const int64_t steps = projection.parts * layout.spans();
  std::vector<std::pair<int64_t, RowJobs>> ranked;
  for (RowJobs jobs : shapes) {
    const int64_t stage = stage_bytes(jobs, layout), sums = jobs.rows * jobs.warps;
    jobs.stages = std::min({(k.limits.local_bytes - sums_bytes(jobs) - kBarrierBytes) / stage,
                            kUsedRowStages + steps, kMostRowStages});
    if (jobs.stages <= kUsedRowStages) continue;
    const int64_t all = ceil_div(projection.rows, jobs.rows) *
                        round_up(ceil_div(layout.tiles(), jobs.warps), costs.cluster);
    jobs.groups =
        std::min(all, std::max<int64_t>(k.limits.units / costs.cluster, 1) * costs.cluster);
    // A step takes its arithmetic, its loads or its latency.
    const int64_t step =
        std::max({sums / costs.sums_of_cycle, stage / kBytesOfCycle, costs.step_latency});
    const int64_t cycles = ceil_div(all, jobs.groups) * (step * steps + 2 * sums);
    ranked.emplace(
        std::ranges::upper_bound(ranked, cycles, {}, &std::pair<int64_t, RowJobs>::first), cycles,
        jobs);
  }
  const RowJobs jobs = ranked[k.choose(ranked.size())].second;

  const int64_t ring = jobs.stages * stage_bytes(jobs, layout);
  k.launch("projection", jobs.groups, jobs.warps * kWarp + more_threads,
           ring + sums_bytes(jobs) + kBarrierBytes);
  use_tensor_cores(k, projection.terms.dtype);
  const std::string weights = projection.declare_weights();
  projection.declare_pairs();
  k.constant("ROWS", jobs.rows);
  k.constant("WARPS", jobs.warps);
  k.constant("STAGES", jobs.stages);
  k.constant("PARTS", projection.parts);
  k.constant("TILES", layout.tiles());
  k.constant("SPANS", layout.spans());
  k.extent("rows", projection.rows);
  k.line(R"(enum {{ STEPS = PARTS * SPANS, SIDES = (TILES - 1) / WARPS + 1 }};
            const int tops = (rows - 1) / ROWS + 1;
            const auto records = [&](int tile, int step) {{ return {} + (min(tile, TILES - 1) * SPANS + step / PARTS) * RECORD; }};
            const auto record = [&](uint stage, int tile) {{ return (uint*)(memory + STAGES * ROWS * 8) + (stage * WARPS + tile) * RECORD; }};
            float* const sums = (float*)(memory + {}) + warp / 4 * {};
            ulong* const barriers = (ulong*)(memory + {});)",
         weights, ring / kVectorBytes, chunk_rows(jobs) * kTeamPitch,
         (ring + sums_bytes(jobs)) / kVectorBytes);
  return jobs;
}

// The sums turn in shared memory, so that the epilogue works on vectors of a row.
void write_row_job(Writer& k, ProjectionWriter& projection, const RowJobs& jobs) {
  const int64_t results = kTeam * projection.tile_results(),
                width = std::gcd(projection.results(), kFloats);
  const int64_t turns = chunk_rows(jobs) * results / (kTeam * kWarp * width);
  k.constant("CHUNK", chunk_rows(jobs));
  k.constant("PITCH", kTeamPitch);
  k.constant("RESULTS", results);
  k.constant("WIDTH", width);
  k.constant("TURNS", turns);
  k.constant("columns", projection.results());
  k.text(R"cuda(
            const int own = thread * WIDTH % RESULTS, own_column = (side * (WARPS / 4) + warp / 4) * RESULTS + own;
            const auto own_row = [&](int turn) { return (turn * 128 + thread % 128) * WIDTH / RESULTS; };
            const auto await_team = [&] { asm volatile("bar.sync %0, 128;" ::"r"(1 + warp / 4) : "memory"); };
            #pragma unroll 1
            for (int first = 0; first < ROWS; first += CHUNK) {)cuda");
  k.preload(projection.result(width), turns,
            "const int row = min(top + first + own_row(turn), rows - 1), column = min(own_column, "
            "columns - WIDTH);");
  k.text(R"(await_team();
            EACH(chunk, ROWS / CHUNK) if (chunk * CHUNK == first) EACH(n, CHUNK / 8) EACH(i, 4) {
              sums[(n * 8 + lane % 4 * 2 + i % 2) * PITCH + warp % 4 * 16 + i / 2 * 8 + lane / 4] = sum[chunk * CHUNK / 8 + n][i];
            }
            await_team();
            EACH(turn, TURNS) {
              const int row = top + first + own_row(turn), column = own_column;
              if (row >= rows || column >= columns) continue;)");
  projection.write_result(projection.result(width),
                          "total[which][j] = ((const Vector<float, WIDTH>*)(sums + own_row(turn) * "
                          "PITCH + line - j))->part[j];");
  k.close(2);
}

}  // namespace rabbet::gpu
