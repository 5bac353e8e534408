#include "backend/gpu/kernels/cuda/core_tile.h"

#include <algorithm>

#include "backend/gpu/kernels/cuda/tensor_cores.h"
#include "backend/gpu/kernels/grid.h"

namespace rabbet::gpu {
namespace {

// rows, columns, depth at most, down, across, slices, by warp groups
constexpr CoreTile kShapes[] = {
    {128, 128, 64, 8, 1, 1, true}, {128, 64, 64, 8, 1, 1, true}, {64, 128, 64, 4, 1, 1, true},
    {64, 64, 64, 4, 1, 1, true},   {64, 32, 64, 4, 1, 1, true},  {64, 128, 64, 4, 2, 1, true},
    {64, 64, 64, 4, 2, 1, true},   {128, 128, 64, 2, 4, 1},      {128, 64, 64, 4, 2, 1},
    {128, 32, 64, 8, 1, 1},        {64, 64, 64, 2, 4, 1},        {64, 64, 128, 2, 2, 2},
    {64, 32, 64, 4, 2, 1},         {64, 32, 128, 2, 2, 2},       {64, 16, 64, 4, 1, 1},
    {32, 64, 128, 1, 4, 2},        {32, 32, 64, 2, 2, 2},        {32, 32, 128, 2, 1, 4},
    {32, 16, 128, 2, 1, 4},        {16, 32, 128, 1, 2, 4},       {16, 16, 256, 1, 1, 8},
    {16, 16, 64, 1, 1, 4},
};

// Of shared memory, so that kResidentTiles fit on an H100's multiprocessor.
constexpr int64_t kMostBytes = 111 << 10;
// More stages hide more of the loads' latency. To fit, a tile gives up all but the fewest.
constexpr int64_t kMostStages = 8, kFewestStages = 3;
constexpr int64_t kLargestCluster = 8;  // The most groups that CUDA promises.
// Of a multiprocessor, and what a thread is taken to need beside its sums.
constexpr int64_t kRegisters = 65536, kThreadRegisters = 48;

// The cost model's nanoseconds, fitted to timings on an H100. Work, for each element:
constexpr double kStageNs = 0.019;      // that goes into shared memory,
constexpr double kFragmentNs = 0.0055;  // that a warp loads from there by itself,
constexpr double kGatherNs = 0.15;      // that is gathered alone, since the channels are odd.
// Waiting, at each step:
constexpr double kLatencyNs = 190;   // for its loads, shared by all the steps that are loading,
constexpr double kWarpGroupNs = 39;  // for a warp group's product.
// Waiting for a cluster to join its sums: once, for each group, and for each sum.
constexpr double kClusterNs = 290, kClusterGroupNs = 100, kClusterSumNs = 0.1;
// To compare with a streamed tile, which is timed in whole models and keeps its sums in registers.
constexpr double kSlowerInModels = 1.25, kGatherSumsNs = 300;

// Nanoseconds beyond a launch. A multiprocessor does its groups' work one after the other, but
// those that are resident together wait together.
double estimate(const CoreTile& tile, const ProductWriter& product, const DeviceLimits& limits) {
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const int64_t load = ceil_div(tile.groups(product), limits.units),
                depth = tile.steps * tile.depth;
  const int64_t sums = tile.rows * tile.columns * tile.slices;
  const int64_t resident =
      std::max<int64_t>(1, std::min(limits.local_bytes / tile.bytes(),
                                    kRegisters / (kThreadRegisters * tile.threads() + sums)));

  double work = kStageNs * real(depth * tile.lines());
  double wait = kLatencyNs * real(tile.steps) / real(tile.stages - 1);
  if (tile.by_warp_groups) {
    wait += kWarpGroupNs * real(tile.steps);
  } else {
    work += kFragmentNs * real(depth * (tile.rows * tile.across + tile.columns * tile.down));
  }
  if (product.taps > 1 && product.channels % 2 == 1) {
    work += kGatherNs * real(depth * tile.rows);
  }
  if (tile.split > 1) {
    wait += kClusterNs + kClusterGroupNs * real(tile.split) + kClusterSumNs * real(sums);
  }
  return real(load) * work + real(ceil_div(load, resident)) * wait;
}

// Fills in the steps and the stages; false if the tile does not fit the product or the device.
bool fit(CoreTile& tile, const ProductWriter& product, const DeviceLimits& limits) {
  const int64_t depth = product.taps * product.channels;
  tile.remainders = product.exact;
  tile.alone = tile.split == 1 && tile.groups(product) <= limits.units;
  if (tile.by_warp_groups && (!limits.warp_groups || depth <= tile.depth / 2)) return false;
  tile.depth = std::min(tile.depth, std::max<int64_t>(kFragment, power_of_two(depth)));
  tile.steps = ceil_div(depth, tile.depth * tile.split);
  const int64_t most = std::min(kMostBytes, limits.local_bytes);
  tile.stages = std::min<int64_t>(tile.steps + 1, kMostStages);
  while (tile.stages > kFewestStages && tile.bytes() > most) --tile.stages;
  return tile.depth >= kFragment * tile.slices && tile.bytes() <= most &&
         (tile.split - 1) * tile.steps * tile.depth < depth;
}

}  // namespace

int64_t CoreTile::groups(const ProductWriter& product) const {
  return product.batches * ceil_div(product.rows, rows) * ceil_div(product.columns, columns) *
         split;
}
int64_t CoreTile::stage_bytes() const { return lines() * depth * 2; }
int64_t CoreTile::sums_bytes() const { return slices * rows * (columns + 8) * 4; }
int64_t CoreTile::sums_offset() const {
  return split > 1 ? std::min(stages, steps) * stage_bytes() : 0;
}
int64_t CoreTile::bytes() const {
  return std::max(std::min(stages, steps) * stage_bytes(), sums_offset() + sums_bytes());
}

std::variant<CoreTile, StreamedTile> choose_core_tile(Writer& k, const ProductWriter& product,
                                                      bool streams) {
  const ProductWriter largest = product.largest();
  std::vector<std::variant<CoreTile, StreamedTile>> tiles;
  std::vector<std::pair<double, size_t>> ranked;
  for (CoreTile tile : kShapes) {
    for (tile.split = 1; tile.split <= (k.limits.clusters ? kLargestCluster : 1); tile.split *= 2) {
      if (!fit(tile, largest, k.limits)) continue;
      ranked.emplace_back(estimate(tile, largest, k.limits), tiles.size());
      tiles.emplace_back(tile);
    }
  }
  for (const StreamedTile& tile :
       streams ? streamed_tiles(largest, k.limits) : std::vector<StreamedTile>()) {
    ranked.emplace_back((tile.nanoseconds - kGatherSumsNs) / kSlowerInModels, tiles.size());
    tiles.emplace_back(tile);
  }
  const auto chosen = ranked.begin() + static_cast<ptrdiff_t>(k.choose(ranked.size()));
  std::nth_element(ranked.begin(), chosen, ranked.end());
  return tiles[chosen->second];
}

}  // namespace rabbet::gpu
