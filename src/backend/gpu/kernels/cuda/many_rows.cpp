// A Projection of many rows on any tensor cores. All warps load: AHEAD steps beyond the one that
// they multiply.
#include <numeric>

#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/cuda/row_jobs.h"
#include "backend/gpu/kernels/cuda/tensor_cores.h"

namespace rabbet::gpu {
namespace {

// Each loads a step of a job into the stage that comes after so many have passed.
void declare_row_stagers(Writer& k, const ProjectionWriter& projection) {
  k.text(R"(enum { THREADS = 32 * WARPS, AHEAD = STAGES - 2 };
            // A line's vectors are permuted by its number, so that a column of them covers all banks.
            const auto place = [&](uint passed, int line, int inner) {
              return (ushort*)memory + (passed % STAGES * ROWS + line) * 64 + (inner ^ line % 8 * 8);
            };
            const auto stage_weights = [&](uint passed, int job, int step) {
              const uint* const from = records(job / tops * WARPS + warp, step);
              EACH(i, (RECORD + 127) / 128) if (const int word = i * 128 + lane * 4; word < RECORD) {
                copy_async((ushort*)(record(passed % STAGES, warp) + word), (const ushort*)(from + word), true);
              }
            };
            const auto stage_terms = [&](uint passed, int job, int step) {
              EACH(sweep, ROWS * 8 / THREADS) {
                const int line = sweep * (THREADS / 8) + thread / 8, inner = thread % 8 * 8;
                ushort* const to = place(passed, line, inner);)");
  const int64_t depth = projection.layout.depth, width = std::gcd(depth, kHalves);
  const auto locate = [&] {
    k.line(
        "const int row = min(job % tops * ROWS + line, rows - 1), term = step / PARTS * 64 + "
        "inner{};",
        width < kHalves ? fmt::format(" + part * {}", width) : "");
    k.line("const bool wanted = term < {};", depth);
    Point point = projection.input(width, "wanted");
    point.coordinates[0].text = "(step % PARTS)";
    return point;
  };
  stage(k, k.operand(0), "to", width, locate, projection.terms.dtype);
  k.text("}\n};");
}

constexpr std::string_view kManyRowsJobs =
    R"(EACH(step, AHEAD) stage_terms(step, group, step), commit();
uint passed = 0;
#pragma unroll 1
for (int job = group; job < tops * SIDES; job += gridDim.x) {
  float sum[ROWS / 8][4] = {};
  #pragma unroll 1
  for (int step = 0; step < STEPS; ++step, ++passed) {
    await_all_but<AHEAD - 1>();
    __syncthreads();
    if (const int later = step + AHEAD < STEPS ? job : job + gridDim.x; later < tops * SIDES) {
      stage_weights(passed + AHEAD, later, (step + AHEAD) % STEPS);
      stage_terms(passed + AHEAD, later, (step + AHEAD) % STEPS);
    }
    commit();
    const Weights w = load_weights(record(passed % STAGES, warp), lane);
    uint a[16];
    EACH(pair, 16) a[pair] = two_weights(&w, pair);
    EACH(half, 2) EACH(n, ROWS / 8) {
      uint b[4];
      load_matrices(b, place(passed, n * 8 + lane % 8, half * 32 + lane / 8 * 8));
      EACH(j, 2) multiply_add(sum[n], a + 8 * half + 4 * j, b + 2 * j);
    }
  }
  const int top = job % tops * ROWS, side = job / tops;)";

}  // namespace

void write_for_many_rows(Writer& k, ProjectionWriter& projection) {
  constexpr RowJobs kShapes[] = {{128, 8}, {64, 8}, {64, 4}, {32, 4}};
  const RowJobs jobs = launch_row_jobs(k, projection, kShapes,
                                       {.sums_of_cycle = 1, .step_latency = 400, .cluster = 1}, 0);
  declare_row_stagers(k, projection);
  k.text("\nEACH(step, AHEAD) stage_weights(step, group, step);");
  k.wait_for_inputs();
  k.text(kManyRowsJobs);
  write_row_job(k, projection, jobs);
  k.close();
}

}  // namespace rabbet::gpu
