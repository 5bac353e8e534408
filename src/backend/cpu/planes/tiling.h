// How a Conv, ConvTranspose or Pool is cut into blocks, and how a block lies in the scratch.
//
// Along each axis, a *cell* is one step of the window: `stride` inputs, or for a ConvTranspose
// `spread` outputs. Each channel is staged as one plane for each of a cell's inputs, with the
// padding and with a *halo* of further cells. Results come as one plane for each of a cell's
// outputs. All planes have the same pitches, so a block is computed as one flat run, halos
// included.
#pragma once

#include <array>

#include "backend/cpu/kernel.h"

namespace rabbet::cpu {

// The product of the extents of axes [first, end), which it does not pin.
inline Extent elements_over(const Graph& graph, ValueId id, int64_t first, int64_t end) {
  Extent product = 1;
  for (int64_t axis = first; axis < end; ++axis) product = product * graph.dim(id, axis);
  return product;
}

// Whether an image fills enough of a tile. False while that may vary: a later family then settles
// the layouts, which planes can take too, and each plan asks again.
bool has_ample_pixels(const Graph& graph, ValueId image);
// For a float window that treats each channel alone: whether planes beat vectors along the
// channels. Those are quickest for a `known` window, which has its own code in Slides.
bool beats_sliding(const Graph& graph, const Node& node, bool known);

// The steps [first, end).
struct StepRange {
  // Those of `steps` from `start` on that lie in [0, limit).
  StepRange(int64_t start, int64_t step, int64_t steps, int64_t limit);
  int64_t size() const { return end - first; }

  int64_t first, end;
};

struct PlaneAxis {
  int64_t input = 1, output = 1, size = 1, dilation = 1, after = 0;
  int64_t stride = 1, spread = 1;
  int64_t origin = 0, reach = 1;  // Cell i reads so many inputs from i * stride + origin on.
  int64_t crop = 0;               // It writes outputs from i * spread - crop on.
  int64_t strands = 1;            // How many of its own inputs are staged.
  int64_t halo = 0, cells = 1;
  int64_t block = 1;  // The most cells of a block.
  // In floats: from cell to cell, and between the planes of a cell's inputs and of its outputs.
  int64_t pitch = 1, strand_pitch = 0, phase_pitch = 0;

  // Where the input lies that is so far into a cell's reach.
  int64_t offset(int64_t distance) const {
    return distance % stride * strand_pitch + distance / stride * pitch;
  }
};

// The channels of one side of a block. They are `woven` if they lie side by side in memory.
struct PlaneChannels {
  int64_t each = 1;  // Of one group.
  bool woven = false;
  int64_t inner = 1;  // How many are moved together.
  int64_t pitch = 0;  // In floats.
  int64_t planes = 0;
};

struct PlaneBlock {
  int64_t image = 0, first_group = 0, groups = 0;
  std::array<int64_t, 3> first{}, cells{};
};

struct Tiling {
  // False if its planes would be too large or mostly halo. It pins no extent of the image.
  static bool suits(const Graph& graph, const Stage& stage, int64_t inputs, int64_t outputs);
  Tiling(const Graph& graph, const Stage& stage, bool woven_input, bool woven_output);

  int64_t blocks() const;
  PlaneBlock block(int64_t index) const;
  // The length of the run from a block's first cell to its last.
  int64_t run(const std::array<int64_t, 3>& cells) const;

  // The scratch holds the staged planes, the results' planes, and room to weave either.
  int64_t results_start() const { return in.planes * plane; }
  int64_t woven_start() const { return results_start() + out.planes * plane; }
  int64_t floats() const;

  // The first is a volume's depth, or else the batch.
  std::array<PlaneAxis, 3> axes;
  bool is_volume;
  int64_t images, groups, block_groups = 1;
  PlaneChannels in, out;
  int64_t plane = 0;  // Its floats.

 private:
  void arrange();
  void shrink(bool frugal);
};

}  // namespace rabbet::cpu
