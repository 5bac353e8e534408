// A Projection of many rows on Hopper. One thread has the copy engine fill the ring, and warp
// groups multiply. A long prompt is bound by the card's power, so the two groups of a cluster take
// the same rows, and each fetches half of them for both. A stage has a barrier for being full, and
// one for being empty in both groups.
#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/cuda/row_jobs.h"
#include "backend/gpu/kernels/cuda/tensor_cores.h"

namespace rabbet::gpu {
namespace {

constexpr std::string_view kRingHelpers =
    R"cuda(__device__ inline void arrive_in(int rank, ulong* barrier) {
  asm volatile("{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }"
  ::"r"(shared_address(barrier)), "r"(rank) : "memory");
}

__device__ inline void copy_bytes(void* to, const void* from, int bytes, ulong* full) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
  ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(full)) : "memory");
}

__device__ inline void copy_box_to_both(void* to, const Boxes* from, int term, int row, int part, ulong* full) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;"
  ::"r"(shared_address(to)), "l"(from), "r"(term), "r"(row), "r"(part), "r"(shared_address(full)), "h"((ushort)3) : "memory");
})cuda";

constexpr std::string_view kRingStart =
    R"cuda(ulong *const full = barriers, *const empty = barriers + STAGES;
const int rank = group % 2, jobs = tops * ((SIDES + 1) / 2);
uint stage = 0, round = 0;
const auto advance = [&] {
  if (++stage == STAGES) stage = 0, ++round;
};
if (thread < 2 * STAGES) open_barrier(barriers + thread, thread < STAGES ? 1 : 2 * WARPS);
asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");)cuda";

constexpr std::string_view kRingFiller = R"cuda(if (warp >= WARPS) {
  if (WARPS > 4) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
  if (thread == 32 * WARPS) {
    for (int job = group / 2; job < jobs; job += gridDim.x / 2) {
      const int top = job % tops * ROWS, side = job / tops * 2 + rank;
      #pragma unroll 1
      for (int step = 0; step < STEPS; ++step, advance()) {
        await_round(empty + stage, round - 1);
        arrive_and_expect(full + stage, ROWS * 128 + WARPS * RECORD * 4);
        copy_box_to_both(memory + (stage * 2 + rank) * ROWS * 4, &boxes, step / PARTS * 64, top + rank * (ROWS / 2), step % PARTS, full + stage);
        EACH(tile, WARPS) copy_bytes(record(stage, tile), records(side * WARPS + tile, step), RECORD * 4, full + stage);
      }
    }
    // A group may not end while the other still signals to it.
    for (int i = 0; i < STAGES; ++i, advance()) await_round(empty + stage, round - 1);
  }
} else {)cuda";

// One step is decoded while the one before is multiplied, so they have registers of their own.
// None is read after its product, which matters: NVRTC 13.0 may overwrite them.
constexpr std::string_view kRingReader =
    R"cuda(if (WARPS > 4) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
#pragma unroll 1
for (int job = group / 2; job < jobs; job += gridDim.x / 2) {
  float sum[ROWS / 8][4] = {};
  const auto release_last = [&] {
    if (lane < 2) arrive_in(lane, empty + (stage > 0 ? stage : STAGES) - 1);
  };
  const auto multiply = [&](uint* a, bool follows) {
    await_round(full + stage, round);
    const Weights w = load_weights(record(stage, warp), lane);
    EACH(pair, 16) a[pair] = two_weights(&w, pair);
    EACH(pair, 16) asm volatile("" : "+r"(a[pair]));
    const ulong b = describe((ushort*)(memory + stage * ROWS * 8));
    __syncwarp();
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    EACH(i, 4) multiply_add_together(sum, a + 4 * i, b + 2 * i);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (follows) release_last();
    advance();
  };
  uint even[16], odd[16];
  #pragma unroll 1
  for (int step = 0; step + 1 < STEPS; step += 2) multiply(even, step > 0), multiply(odd, true);
  if (STEPS % 2 == 1) multiply(even, STEPS > 1);
  __syncwarp();
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  EACH(n, ROWS / 8) EACH(i, 4) asm volatile("" : "+f"(sum[n][i]));
  release_last();
  const int top = job % tops * ROWS, side = job / tops * 2 + rank;)cuda";

}  // namespace

void write_by_warp_groups(Writer& k, ProjectionWriter& projection, BoxSource rows) {
  constexpr RowJobs kShapes[] = {{256, 8}, {192, 8}, {128, 8}, {128, 4}, {64, 4}, {32, 4}};
  // Registers pass between whole warp groups, so the filler has one to itself.
  const RowJobs jobs = launch_row_jobs(
      k, projection, kShapes, {.sums_of_cycle = 2, .step_latency = 200, .cluster = 2}, 4 * kWarp);
  k.attribute("__cluster_dims__(2)");
  rows.axes[1].box = jobs.rows / 2;
  k.take_boxes("boxes", k.operand(0), std::move(rows));
  use_stage_barriers(k);
  k.declare(kRingHelpers);
  declare_describe(k);
  const int64_t a = jobs.rows / 2;
  k.function("void", "multiply_add_together", "float (*sum)[4], const uint* a, ulong b",
             warp_group_product(jobs.rows, fmt::format("{{%{}, %{}, %{}, %{}}}, %{}, 1, 1, 1, 0", a,
                                                       a + 1, a + 2, a + 3, a + 4)) +
                 R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));)");
  k.text(kRingStart);
  k.wait_for_inputs();
  k.text(kRingFiller);
  k.text(kRingReader);
  write_row_job(k, projection, jobs);
  k.close(2);
}

}  // namespace rabbet::gpu
