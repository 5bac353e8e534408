#include "backend/cpu/planes/tiling.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/simd/planes.h"

namespace rabbet::cpu {
namespace {

// In floats. A block should stay in the first cache, and must stay in the second if it can.
constexpr int64_t kNearFloats = 6 << 10, kFarFloats = 64 << 10, kFrugalFloats = 2 << 10;
constexpr double kMostFloats = 1 << 21;
// For the first cache's sake, nothing is halved that is shorter than these: an axis in halos, a
// row, and a block in cells.
constexpr int64_t kAmpleHalos = 8, kAmpleRow = 512, kAmpleCells = 256;
// A long halo may be so many times as long as its row.
constexpr int64_t kShortHalo = 8, kMostHaloShare = 4;
// Sliding is slow below the first number of channels, and for most windows below so many vectors.
constexpr int64_t kAmpleChannels = 8;
constexpr double kMostVectors = 4;
// A pool that reads each input so often gains more from taking one axis at a time.
constexpr double kSeparableReads = 64;

const Window& window_in(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return conv->window;
  return node.as<Pool>() ? node.as<Pool>()->window : node.as<ConvTranspose>()->window;
}

// All that depends on no extent.
std::array<PlaneAxis, 3> axes_of_window(const Node& node) {
  const Window& w = window_in(node);
  std::array<PlaneAxis, 3> axes;
  for (size_t i = 0; i < w.size.size(); ++i) {
    PlaneAxis& a = axes[i + 3 - w.size.size()];
    a.size = w.size[i];
    a.dilation = w.dilations[i];
    a.after = w.after[i];
    a.halo = (w.reach(i) - 1) / w.strides[i];
    if (node.as<ConvTranspose>()) {
      a.spread = w.strides[i];
      a.reach = a.halo + 1;
      a.crop = (w.before[i] % a.spread + a.spread) % a.spread;
      a.origin = (w.before[i] - a.crop) / a.spread - a.halo;
    } else {
      a.stride = w.strides[i];
      a.reach = w.reach(i);
      a.origin = -w.before[i];
      a.strands = &a == &axes[2] ? a.stride : std::min(a.stride, a.reach);
    }
  }
  return axes;
}

// Orders the planes so that those which are woven together follow each other.
void arrange_planes(Tiling& t, PlaneChannels& side, int64_t PlaneAxis::* count,
                    int64_t PlaneAxis::* pitch) {
  const int64_t channels = t.block_groups * side.each;
  side.planes = side.inner = side.woven ? channels : 1;
  for (size_t i = 3; i-- > 0;) {
    t.axes[i].*pitch = side.planes * t.plane;
    side.planes *= t.axes[i].*count;
  }
  side.pitch = (side.woven ? 1 : side.planes) * t.plane;
  side.planes *= channels / side.inner;
}

}  // namespace

bool has_ample_pixels(const Graph& graph, ValueId image) {
  const Extent pixels = elements_over(graph, image, 1, graph.rank(image) - 1);
  return !pixels.varies() && pixels >= kPlaneTile / 2;
}

bool beats_sliding(const Graph& graph, const Node& node, bool known) {
  const Window& w = window_in(node);
  const Extent channels = graph.dim(node.inputs[0], -1);
  if (channels < kAmpleChannels) return true;
  if (known && (w.dilations.back() == 1 || w.strides.back() == 1)) return false;
  // Staging an input pays the better, the more windows read it.
  double reads = 1;
  for (size_t i = 0; i < w.size.size(); ++i)
    reads *= static_cast<double>(w.size[i]) / static_cast<double>(w.strides[i]);
  if (reads < 2) return false;
  const auto most = static_cast<int64_t>(kLineFloats * std::min(std::sqrt(reads), kMostVectors));
  return ((node.as<Pool>() && reads >= kSeparableReads) || channels < most) &&
         has_ample_pixels(graph, node.outputs[0]);
}

StepRange::StepRange(int64_t start, int64_t step, int64_t steps, int64_t limit) {
  const auto below = [&](int64_t bound) {
    return std::clamp<int64_t>(step == 1 ? bound - start : ceil_div(bound - start, step), 0, steps);
  };
  first = below(0);
  end = below(limit);
}

bool Tiling::suits(const Graph& graph, const Stage& stage, int64_t inputs, int64_t outputs) {
  const Node& node = stage.anchor;
  if (graph.rank(node.inputs[0]) > int64_t{kMostWindowedRank}) return false;
  const std::array<PlaneAxis, 3> axes = axes_of_window(node);
  auto staged = static_cast<double>(inputs), results = static_cast<double>(outputs);
  double volume = 1;
  for (const PlaneAxis& a : axes) {
    staged *= static_cast<double>(a.strands);
    results *= static_cast<double>(a.spread);
    volume *= static_cast<double>(a.halo + (&a == &axes[2] ? kPlaneTile : 1));
  }
  return (staged + results) * volume <= kMostFloats &&
         (axes[2].halo <= kShortHalo ||
          graph.dim(node.outputs[0], -2) >= axes[2].halo / kMostHaloShare);
}

Tiling::Tiling(const Graph& graph, const Stage& stage, bool woven_input, bool woven_output)
    : axes(axes_of_window(stage.anchor)) {
  const Node& node = stage.anchor;
  const Shape &x = graph.shape(node.inputs[0]), &y = graph.shape(node.outputs[0]);
  is_volume = x.size() == kMostWindowedRank;
  images = is_volume ? x[0] : 1;
  in = {node.as<Pool>() ? 1 : graph.shape(node.inputs[1]).back(), woven_input};
  groups = x.back() / in.each;
  out = {y.back() / groups, woven_output};
  for (size_t i = 0; i < 3; ++i) {
    PlaneAxis& a = axes[i];
    a.input = x[i + is_volume];
    a.output = y[i + is_volume];
    a.block = a.cells = ceil_div(a.crop + a.output, a.spread);
  }
  if (stage.rows > 0) {
    axes[0].block = 1;
    axes[1].block = std::min(axes[1].block, stage.rows);
  }
  // Woven channels are moved by whole cache lines.
  for (const PlaneChannels* side : {&in, &out}) {
    if (side->woven) block_groups = std::max(block_groups, ceil_div(kLineFloats, side->each));
  }
  if (2 * block_groups > groups && (in.woven || out.woven)) block_groups = groups;
  shrink(stage.frugal);
}

void Tiling::arrange() {
  int64_t volume = 1;
  for (size_t i = 3; i-- > 0;) {
    axes[i].pitch = volume;
    volume *= axes[i].block + axes[i].halo;
  }
  // An odd number of lines spreads the planes over the cache's sets.
  plane = round_up(volume, kPlaneTile) + kLineFloats;
  arrange_planes(*this, in, &PlaneAxis::strands, &PlaneAxis::strand_pitch);
  arrange_planes(*this, out, &PlaneAxis::spread, &PlaneAxis::phase_pitch);
}

void Tiling::shrink(bool frugal) {
  const auto cells = [&] { return axes[0].block * axes[1].block * axes[2].block; };
  const auto exceeds = [&](int64_t limit) {
    arrange();
    return floats() > (frugal ? kFrugalFloats : limit);
  };
  const auto halve = [](int64_t& number) { number = ceil_div(number, 2); };
  for (PlaneAxis& a : axes) {
    // Lines of halo are only staged, which matters little beside many results.
    const bool cheap = &a == &axes[1] && axes[0].block == 1 && out.each >= kAmplePieces * in.each;
    const int64_t ample =
        std::max((cheap ? 2 : kAmpleHalos) * a.halo, &a == &axes[2] ? kAmpleRow : 1);
    while (a.block > ample && cells() > kAmpleCells && exceeds(kNearFloats)) halve(a.block);
  }
  // Then the axis whose halo adds least. A row has other costs, which count as more halo.
  const auto halos = [&](const PlaneAxis& a) {
    const int64_t halo = a.halo + (&a == &axes[2] ? kShortHalo : 0);
    return static_cast<double>(a.block - 1) / (static_cast<double>(halo) + 0.5);
  };
  while (exceeds(kFarFloats) && cells() > kPlaneTile)
    halve(std::ranges::max_element(axes, {}, halos)->block);
  while (exceeds(kFarFloats) && block_groups > 1) halve(block_groups);
}

int64_t Tiling::floats() const {
  const int64_t ways = std::max(in.inner * axes[2].stride, out.inner * axes[2].spread);
  return woven_start() + (ways > 1 ? ways * plane : 0);
}

int64_t Tiling::blocks() const {
  int64_t all = images * ceil_div(groups, block_groups);
  for (const PlaneAxis& a : axes) all *= ceil_div(a.cells, a.block);
  return all;
}

PlaneBlock Tiling::block(int64_t index) const {
  PlaneBlock found;
  const auto take = [&](int64_t total, int64_t each, int64_t& first, int64_t& count) {
    const int64_t parts = each == total ? 1 : ceil_div(total, each);
    first = parts > 1 ? index % parts * each : 0;
    count = std::min(each, total - first);
    if (parts > 1) index /= parts;
  };
  // Planes that lie apart are each read from start to end.
  const bool apart = !in.woven && !out.woven;
  if (!apart) take(groups, block_groups, found.first_group, found.groups);
  for (size_t i = 3; i-- > 0;) take(axes[i].cells, axes[i].block, found.first[i], found.cells[i]);
  if (apart) take(groups, block_groups, found.first_group, found.groups);
  found.image = index;
  return found;
}

int64_t Tiling::run(const std::array<int64_t, 3>& cells) const {
  return (cells[0] - 1) * axes[0].pitch + (cells[1] - 1) * axes[1].pitch + cells[2];
}

}  // namespace rabbet::cpu
