// A group stays on its multiprocessor and does one job after another. One thread has the copy
// engine fill a ring of stages, each with a barrier for being full and one for being empty. Teams
// of warp groups take the jobs by turns, so that one multiplies while another writes its results.
// The engine permutes the weights' columns, so that a thread's sums are vectors of the result.
#include "backend/gpu/kernels/cuda/streamed_product.h"

#include <algorithm>

#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/cuda/tensor_cores.h"

namespace rabbet::gpu {
namespace {

// rows, columns, teams at most. Larger ones leave too few registers for the epilogue's operands.
constexpr StreamedTile kStreamedShapes[] = {{64, 128, 2}, {64, 96, 2}, {64, 192, 2}, {128, 128, 1},
                                            {128, 64, 2}, {64, 64, 2}, {64, 32, 2}};

constexpr int64_t kLine = BoxSource::kLine;
// A warp group's threads and rows, and the columns that four of its lanes share.
constexpr int64_t kGroupThreads = 4 * kWarp, kGroupRows = 64, kColumnBlock = 4 * kHalves;
constexpr int64_t kMostRingStages = 8, kFewestRingStages = 4, kRingBarrierBytes = 256;
// Of a thread that fills the ring, and what the others need beside their sums and operands.
constexpr int64_t kFillerRegisters = 32, kWorkingRegisters = 16;

// The cost model's nanoseconds, fitted to timings on an H200. A step takes the longest of its sums,
// the lines that its warp groups read, those that the engine brings, and a least time.
constexpr double kSumNs = 0.0195, kReadLineNs = 0.8, kLineNs = 1.15, kLeastStepNs = 135;
// Writing a result, and how much of that shows while another team multiplies.
constexpr double kWriteNs = 0.065, kShownWrites = 0.35;

constexpr std::string_view kCopyBoxes =
    R"cuda(#define COPY(mode, place) "cp.async.bulk.tensor." mode ".shared::cluster.global" place
#define FULL ".mbarrier::complete_tx::bytes [%0], "
__device__ inline void copy_rows(void* to, const Boxes* from, ulong* full, int channel, int row) {
  asm volatile(COPY("2d", FULL "[%1, {%3, %4}], [%2];")
  ::"r"(shared_address(to)), "l"(from), "r"(shared_address(full)), "r"(channel), "r"(row) : "memory");
}
__device__ inline void copy_windows(void* to, const Boxes* from, ulong* full, int channel, int x, int y, int image, ushort right, ushort down) {
  asm volatile(COPY("4d", ".im2col" FULL "[%1, {%3, %4, %5, %6}], [%2], {%7, %8};")
  ::"r"(shared_address(to)), "l"(from), "r"(shared_address(full)), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(right), "h"(down) : "memory");
}
__device__ inline void copy_columns(void* to, const Boxes* from, ulong* full, int term, int block) {
  asm volatile(COPY("5d", FULL "[%1, {%3, %4, %4, %4, %5}], [%2];")
  ::"r"(shared_address(to)), "l"(from), "r"(shared_address(full)), "r"(term), "r"(0), "r"(block) : "memory");
})cuda";

constexpr std::string_view kOpenRing =
    R"cuda(enum { DOWN = ROWS / 64, WARPS = 4 * DOWN, SIDES = (columns - 1) / COLUMNS + 1 };
const int jobs = ((rows - 1) / ROWS + 1) * SIDES;
const auto row_tile = [&](int stage) { return (ushort*)memory + stage * ROWS * 64; };
const auto weight_tile = [&](int stage, int step) { return row_tile(STAGES) + (KEEPS ? step : stage) * COLUMNS * 64; };
ulong *const full = (ulong*)weight_tile(STAGES, STEPS), *const empty = full + STAGES, *const turns = empty + STAGES;
uint stage = 0, round = 0;
const auto advance = [&] {
  if (++stage == STAGES) stage = 0, ++round;
};
if (thread == 0) EACH(i, 2 * STAGES + TEAMS) open_barrier(full + i, i < STAGES ? 1 : WARPS);
__syncthreads();
const int warp_group = __shfl_sync(0xffffffff, warp / 4, 0), team = warp_group / DOWN;)cuda";

constexpr std::string_view kFirstWeights = R"cuda(if (thread != 32 * WARPS * TEAMS) return;
const auto fetch_weights = [&](int stage, int job, int step) {
  const bool wanted = !KEEPS || job == group;
  arrive_and_expect(full + stage, (ROWS + (wanted ? COLUMNS : 0)) * 128);
  if (wanted) copy_columns(weight_tile(stage, step), &weights, full + stage, step * 64, job % SIDES * (COLUMNS / 32));
};
asm volatile("prefetch.tensormap [%0];" ::"l"(&inputs) : "memory");
EACH(step, STAGES) if (step < STEPS) fetch_weights(step, group, step);)cuda";

constexpr std::string_view kFillSteps = R"cuda(#pragma unroll 1
for (uint step = 0; step < STEPS; ++step, advance()) {
  if (job != group || step >= STAGES) await_round(empty + stage, round - 1), fetch_weights(stage, job, step);)cuda";

// The sums of a turn are eight neighbouring columns of one row.
constexpr std::string_view kOpenJob = R"cuda(#pragma unroll 1
for (int job = group + team * gridDim.x, passed = team; job < jobs; job += TEAMS * gridDim.x, passed += TEAMS) {
  const int top = job / SIDES * ROWS + warp_group % DOWN * 64 + warp % 4 * 16 + lane / 4;
  const int side = job % SIDES * COLUMNS + lane % 4 * 8;
  const auto row_of = [&](int turn) { return top + turn % 2 * 8; };
  const auto column_of = [&](int turn) { return side + turn / 2 * 32; };)cuda";

// Operands beyond the edge repeat the last.
constexpr std::string_view kLocateVector =
    R"(const int row = rows % ROWS == 0 ? row_of(turn) : min(row_of(turn), rows - 1);
const int column = columns % COLUMNS == 0 ? column_of(turn) : min(column_of(turn), columns - 8);)";

constexpr std::string_view kMultiplyJob = R"cuda(float sum[COLUMNS / 8][4] = {};
const auto release_last = [&] {
  if (lane == 0) arrive(empty + (stage > 0 ? stage : STAGES) - 1);
};
if (TEAMS > 1) {
  stage = (uint)passed * STEPS % STAGES, round = (uint)passed * STEPS / STAGES;
  if (passed > 0) await_round(turns + team, (passed - 1) / TEAMS);
}
pin(sum);
#pragma unroll 1
for (int step = 0; step < STEPS; ++step, advance()) {
  await_round(full + stage, round);
  const ulong a = describe(row_tile(stage) + warp_group % DOWN * 64 * 64), b = describe(weight_tile(stage, step));
  start_products();
  EACH(part, 4) multiply_add_together(sum, a + 2 * part, b + 2 * part);
  commit_products();
  asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
  if (step > 0) release_last();
}
if (TEAMS > 1 && lane == 0) arrive(turns + (team + 1) % TEAMS);
await_products(sum);
release_last();

EACH(turn, TURNS) {
  const int row = row_of(turn), column = column_of(turn);
  if ((rows % ROWS != 0 && row >= rows) || (columns % COLUMNS != 0 && column >= columns)) continue;)cuda";

const Window* window_of(const Writer& k, const ProductWriter& product) {
  return product.has_window() ? &k.stage.anchor.as<Conv>()->window : nullptr;
}

int64_t working_groups(const StreamedTile& tile) { return tile.teams * tile.rows / kGroupRows; }

// Of a thread that multiplies, once those of the filler's warp group have given up theirs.
int64_t team_registers(const StreamedTile& tile) {
  constexpr int64_t kOfGroups = 65536 / kGroupThreads, kMost = 232, kStep = 8;
  const int64_t all = working_groups(tile) + 1, even = kOfGroups / all / kStep * kStep;
  return std::min(kMost, (even * all - kFillerRegisters) / (all - 1) / kStep * kStep);
}

int64_t jobs_of(const StreamedTile& tile, const ProductWriter& product) {
  return ceil_div(product.rows, tile.rows) * ceil_div(product.columns, tile.columns);
}

int64_t groups_of(const StreamedTile& tile, const ProductWriter& product,
                  const DeviceLimits& limits) {
  const int64_t together = tile.keeps_weights ? ceil_div(product.columns, tile.columns) : 1;
  return std::min(jobs_of(tile, product), limits.units / together * together);
}

int64_t bytes_of(const StreamedTile& tile) {
  const int64_t weight_tiles = tile.keeps_weights ? tile.steps : tile.stages;
  return (tile.stages * tile.rows + weight_tiles * tile.columns) * kLine * 2 + kRingBarrierBytes;
}

// Fills in the rest; false if the tile does not fit the product or the device.
bool complete(StreamedTile& tile, const ProductWriter& product, const DeviceLimits& limits) {
  const int64_t groups = groups_of(tile, product, limits);
  if (groups == 0) return false;
  const int64_t rounds = ceil_div(jobs_of(tile, product), groups);
  tile.teams = std::min(tile.teams, rounds);
  tile.steps = product.taps * ceil_div(product.channels, kLine);
  tile.stages = std::min(kMostRingStages, tile.steps * rounds);
  while (tile.stages > kFewestRingStages && bytes_of(tile) > limits.local_bytes) --tile.stages;

  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const double sums = real(tile.rows * tile.columns);
  const double lines = real(tile.rows) + real(tile.columns) / real(tile.keeps_weights ? rounds : 1);
  const double read = real(tile.rows + tile.rows / kGroupRows * tile.columns);
  const double step = std::max({kSumNs * sums, kReadLineNs * read, kLineNs * lines, kLeastStepNs});
  const double writes = 1 + real(rounds - 1) * (tile.teams > 1 ? kShownWrites : 1);
  tile.nanoseconds = real(rounds * tile.steps) * step + writes * kWriteNs * sums;
  return bytes_of(tile) <= limits.local_bytes && (rounds > 1 || !tile.keeps_weights);
}

// Line 8 n + 2 q + j of a block is its column 8 q + 2 n + j, since lane q gets those lines' sums.
void take_weights(Writer& k, const ProductWriter& product, const StreamedTile& tile) {
  const int64_t depth = product.taps * product.channels, pitch = round_up(depth, kHalves);
  const int64_t column = 2 * pitch;
  k.take_boxes(
      "weights", k.operand(1),
      {{{depth, 2, kLine},
        {2, column, 2},
        {4, 8 * column, 4},
        {4, 2 * column, 4},
        {product.columns / kColumnBlock, kColumnBlock * column, tile.columns / kColumnBlock}}},
      product.by_column(pitch));
}

void fill_ring(Writer& k, const ProductWriter& product) {
  k.text(kFirstWeights);
  k.wait_for_inputs();
  k.text("#pragma unroll 1\nfor (int job = group; job < jobs; job += gridDim.x) {");
  k.text("const int row = job / SIDES * ROWS;");
  const Window* const window = window_of(k, product);
  if (window == nullptr) {
    k.text(kFillSteps);
    k.text("copy_rows(row_tile(stage), &inputs, full + stage, step * 64, row);");
    return k.close(2);
  }
  k.text("const int tap = 0;");
  window_point(k, *window);
  k.text(kFillSteps);
  k.line(R"(const uint passed = step / {0};
            copy_windows(row_tile(stage), &inputs, full + stage, step % {0} * 64, at2, at1, image, passed % {1} * {2}, passed / {1} * {3});)",
         ceil_div(product.channels, kLine), window->size[1], window->dilations[1],
         window->dilations[0]);
  k.close(2);
}

// The epilogue's operands load while the job is multiplied: into the registers that are spare, the
// largest first, or else into the cache.
void fetch_operands(Writer& k, const Point& result, const StreamedTile& tile, int64_t turns) {
  if (!k.stage.epilogue) return;
  int64_t spare = team_registers(tile) - turns * kHalves - kWorkingRegisters;
  for (const bool by_row : {true, false}) {
    for (const ValueId value : k.stage.epilogue->inputs) {
      const auto& [dtype, shape] = k.graph.type(value);
      if (value == k.stage.anchor.outputs[0] || (count(shape) > shape.back()) != by_row) continue;
      const int64_t vectors = by_row ? turns : tile.columns / kColumnBlock;
      const int64_t words = is_half(dtype) && k.is_vector(value, result, dtype) ? 4 : 8;
      if (vectors * words <= spare) {
        spare -= vectors * words;
        k.preload(value, result, turns, kLocateVector);
        continue;
      }
      k.line("EACH(turn, TURNS) {}{{\n{}", by_row ? "" : "if (turn % 2 == 0) ", kLocateVector);
      k.line(R"(asm volatile("prefetch.global.L1 [%0];" ::"l"({}));)", k.address(value, result));
      k.close();
    }
  }
}

}  // namespace

std::vector<StreamedTile> streamed_tiles(const ProductWriter& product, const DeviceLimits& limits) {
  std::vector<StreamedTile> tiles;
  for (const bool keeps : {true, false}) {
    for (StreamedTile tile : kStreamedShapes) {
      tile.keeps_weights = keeps;
      if (complete(tile, product, limits)) tiles.push_back(tile);
    }
  }
  return tiles;
}

std::optional<BoxSource> streamed_rows(const Writer& k, const ProductWriter& product) {
  if (!k.limits.warp_groups || !product.has_weights() || product.batches > 1 || product.exact ||
      product.is_transposed() || product.columns % kColumnBlock != 0 ||
      (product.taps > 1 && product.channels % kLine != 0) || k.operand_dtype(0) != core_halves(k))
    return {};
  const Shape& shape = k.operand_shape(0);
  const int64_t last = std::ssize(shape) - 1;
  const Window* const window = window_of(k, product);
  if (window == nullptr) return k.as_boxes(k.operand(0), {{last}, iota(last)});
  if (window->size.size() != 2) return {};
  std::optional<BoxSource> source = k.as_boxes(k.operand(0), {{3}, {2}, {1}, {0}});
  for (size_t i = 0; source && i < 2; ++i) {
    constexpr int64_t kLongestStep = 8, kFarthest = 127;  // That the engine takes.
    BoxSource::Axis& axis = source->axes[2 - i];
    axis.step = window->strides[i];
    axis.first = -window->before[i];
    axis.last = window->after[i] - (window->reach(i) - 1);
    if (axis.step > kLongestStep || axis.first > axis.extent - 1 + axis.last ||
        std::max({std::abs(axis.first), std::abs(axis.last), window->reach(i)}) > kFarthest)
      return {};
  }
  return source;
}

void write_streamed(Writer& k, const ProductWriter& product, const StreamedTile& tile,
                    BoxSource rows) {
  // Registers pass between whole warp groups, so the filler then has one to itself.
  const bool passes = working_groups(tile) > 1;
  const int64_t turns = kGroupRows * tile.columns / (kGroupThreads * kHalves);
  launch_spread(k, product.name, groups_of(tile, product, k.limits),
                working_groups(tile) * kGroupThreads + (passes ? kGroupThreads : kWarp),
                bytes_of(tile), true);
  use_tensor_cores(k, core_halves(k));
  (product.has_window() ? rows.windows : rows.axes[1].box) = tile.rows;
  k.take_boxes("inputs", k.operand(0), std::move(rows));
  take_weights(k, product, tile);
  use_stage_barriers(k);
  use_panel_products(k);
  declare_tile_product(k, tile.columns);
  k.declare(kCopyBoxes);
  k.constant("ROWS", tile.rows);
  k.constant("COLUMNS", tile.columns);
  k.constant("TEAMS", tile.teams);
  k.constant("KEEPS", tile.keeps_weights ? 1 : 0);
  k.constant("STEPS", tile.steps);
  k.constant("STAGES", tile.stages);
  k.constant("TURNS", turns);
  k.constant("columns", product.columns);
  k.extent("rows", product.rows);
  k.text(kOpenRing);
  k.text("if (team == TEAMS) {");
  if (passes) k.line(R"(asm volatile("setmaxnreg.dec.sync.aligned.u32 {};");)", kFillerRegisters);
  fill_ring(k, product);
  k.text("} else {");
  if (passes)
    k.line(R"(asm volatile("setmaxnreg.inc.sync.aligned.u32 {};");)", team_registers(tile));
  k.wait_for_inputs();
  k.text(kOpenJob);
  const Point result = product.result(kHalves);
  fetch_operands(k, result, tile, turns);
  k.text(kMultiplyJob);
  k.write(result, "sum[turn / 2 * 4 + j / 2][turn % 2 * 2 + j % 2]");
  k.close(3);
}

}  // namespace rabbet::gpu
