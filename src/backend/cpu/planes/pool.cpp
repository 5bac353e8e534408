// Pools over few channels, of floats or small integers, one axis of the window after the other.
#include <algorithm>
#include <cmath>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/bytes.h"
#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/planes/plane_kernel.h"
#include "backend/cpu/simd/planes.h"

namespace rabbet::cpu {
namespace {

// From so many channels of bytes on, vectors along them are quicker.
constexpr int64_t kAmpleMaxima = 16, kAmpleAverages = 32;
// Up to this sum of integers, floats round their average rightly.
constexpr int64_t kMostPooledSum = 1 << 23;

class PlanePoolKernel : public PlaneKernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const auto* pool = stage.anchor.as<Pool>();
    if (pool == nullptr || stage.prologue) return false;
    const ValueId x = stage.anchor.inputs[0];
    const DType dtype = graph.dtype(x);
    const bool is_max = pool->kind == Pool::Kind::max;
    if (dtype == DType::f32) {
      return is_float_stage(graph, stage) &&
             beats_sliding(
                 graph, stage.anchor,
                 is_max && pool->window.size.back() <= 3 && pool->window.strides.back() <= 2) &&
             Tiling::suits(graph, stage, 1, 1);
    }
    return (is_byte(dtype) || dtype == DType::i16) && !stage.epilogue && graph.size(x) > 0 &&
           count(pool->window.size) <= kMostPooledSum >> (is_byte(dtype) ? 8 : 15) &&
           (!kBytePoolFamily.supports(graph, stage) ||
            graph.dim(x, -1) < (is_max ? kAmpleMaxima : kAmpleAverages)) &&
           Tiling::suits(graph, stage, 1, 1);
  }

  explicit PlanePoolKernel(const Site& site)
      : PlaneKernel(site),
        averages_(site.stage.anchor.as<Pool>()->kind == Pool::Kind::average),
        count_padding_(site.stage.anchor.as<Pool>()->count_padding) {
    const DType dtype = source_.dtype;
    if (!averages_)
      padding_ = is_integer(dtype) ? static_cast<float>(lowest(dtype).whole) : -INFINITY;
    for (size_t i = 0; i < 3; ++i) {
      const PlaneAxis& a = tiling_.axes[i];
      for (int64_t k = 0; k < a.size; ++k)
        offsets_[i].push_back(static_cast<int32_t>(a.offset(k * a.dilation)));
    }
    const int64_t divisors = tiling_.axes[1].block + tiling_.axes[2].block + kLineFloats;
    finish_with(site, -1, averages_ ? divisors : 0);
  }

 private:
  void compute(const Worker&, const PlaneBlock& block, float* planes) const override {
    const Tiling& t = tiling_;
    const auto& [deep, down, across] = t.axes;
    const auto fold = averages_ ? plane_routines().sum : plane_routines().max;
    const int64_t run = t.run(block.cells), wide_run = run + across.halo;
    for (int64_t c = 0; c < block.groups; ++c) {
      float* x = planes + c * t.in.pitch;
      for (int64_t dx = 0; dx < std::min(across.strands, across.reach); ++dx) {
        float* strand = x + dx * across.strand_pitch;
        for (int64_t dy = 0; dy < down.strands && deep.size > 1; ++dy) {
          float* slabs = strand + dy * down.strand_pitch;
          fold(slabs, slabs, offsets_[0], wide_run + down.halo * down.pitch);
        }
        if (down.size > 1) fold(strand, strand, offsets_[1], wide_run);
      }
      fold(planes + t.results_start() + c * t.out.pitch, x, offsets_[2], run);
    }
    if (averages_) divide(block, planes);
  }

  void divide(const PlaneBlock& block, float* planes) const {
    const Tiling& t = tiling_;
    const auto& [deep, down, across] = t.axes;
    float *by_row = planes + t.floats(), *by_column = by_row + down.block;
    count_taps(across, block.first[2], block.cells[2], 1, by_column);
    for (int64_t z = 0; z < block.cells[0]; ++z) {
      count_taps(down, block.first[1], block.cells[1], taps(deep, block.first[0] + z), by_row);
      for (int64_t c = 0; c < block.groups; ++c) {
        plane_routines().divide({planes + t.results_start() + c * t.out.pitch + z * deep.pitch,
                                 down.pitch, block.cells[1], block.cells[2], by_row, by_column,
                                 is_integer(source_.dtype)});
      }
    }
  }

  // Those that count toward an average.
  int64_t taps(const PlaneAxis& a, int64_t cell) const {
    const int64_t start = cell * a.stride + a.origin;
    return count_padding_
               ? StepRange(start - a.origin, a.dilation, a.size, a.input + a.after - a.origin)
                     .size()
               : StepRange(start, a.dilation, a.size, a.input).size();
  }

  // Only cells at the two ends can lack any.
  void count_taps(const PlaneAxis& a, int64_t first, int64_t cells, int64_t factor,
                  float* counts) const {
    auto all = static_cast<float>(factor * a.size);
    loops().copy({reinterpret_cast<std::byte*>(counts), 0, 4},
                 {reinterpret_cast<std::byte*>(&all), 0, 0}, 1, cells, 4);
    const auto lacks = [&](int64_t i) {
      counts[i] = static_cast<float>(factor * taps(a, first + i));
      return counts[i] < all;
    };
    int64_t low = 0, high = cells - 1;
    while (low <= high && lacks(low)) ++low;
    while (low < high && lacks(high)) --high;
  }

  bool averages_, count_padding_;
  std::array<std::vector<int32_t>, 3> offsets_;  // Of each axis's taps.
};

}  // namespace

const Family kPlanePoolFamily = Family::of<PlanePoolKernel>();

}  // namespace rabbet::cpu
