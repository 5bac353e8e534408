// PoolGradient over float32. A box of dx is summed in the scratch, from all the windows that reach
// it and in their order, and is then finished.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/gradients/pixels.h"
#include "backend/cpu/gradients/scratch.h"
#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/gradients.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// A window that reaches two boxes is searched twice, so a box is as high as so many.
constexpr int64_t kLeastWindowsHigh = 3;
// Estimates: a tap takes as long as so many products for each channel, and once for its addresses.
constexpr int64_t kTapInProducts = 8, kAddressesInProducts = 100;

struct PoolWork {
  PoolWork(const Graph& graph, const Stage& stage)
      : axes(stage.anchor.as<PoolGradient>()->pool.window, graph.shape(stage.anchor.inputs[0]),
             graph.shape(stage.anchor.inputs[1])),
        channels(graph.shape(stage.anchor.inputs[0]).back()),
        floats(cache_bytes() / (stage.frugal ? 64 : 16)),
        width(std::min(channels, round_up(floats / least_pixels() + 1, 4 * kLineFloats))),
        boxes(axes.all(&PixelAxis::input), std::max(least_pixels(), floats / width)) {
    for (const PixelAxis& axis : axes) taps *= std::min(axis.size, axis.input);
    seconds =
        neighbour_seconds(graph, stage) +
        multiply_seconds(static_cast<double>(count(axes.all(&PixelAxis::output))) *
                         static_cast<double>(taps) *
                         static_cast<double>(channels * kTapInProducts + kAddressesInProducts));
  }

  int64_t least_pixels() const {
    int64_t least = 1, inner = 1;
    for (size_t a = kPixelAxes; a-- > 0; inner *= axes[a].input) {
      if (axes[a].size > 1)
        least = std::min(kLeastWindowsHigh * axes[a].reach(), axes[a].input) * inner;
    }
    return least;
  }

  PixelAxes axes;
  int64_t channels, floats;  // The second is the usual size of a box.
  int64_t width;             // The channels of a box.
  Boxes boxes;
  int64_t taps = 1;  // That are no padding, at most.
  double seconds;
};

struct PoolRoom : Shelves {
  PoolRoom(const PoolWork& work, std::byte* scratch)
      : Shelves(scratch),
        sums(take<float>(work.boxes.pixels * work.width + kLineFloats)),
        elsewhere(take<float>(work.width + kLineFloats)),
        taps(take<PoolTap>(work.taps)) {}

  float* sums;
  float* elsewhere;  // For what falls outside the box.
  PoolTap* taps;
};

class PoolGradientKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    const auto* op = node.as<PoolGradient>();
    return op != nullptr && graph.dtype(node.inputs[0]) == DType::f32 &&
           op->pool.window.size.size() < kPixelAxes && Sink::takes(graph, stage);
  }

  static Layout layout(const Graph& /*graph*/, const Stage& stage, ValueId value) {
    const ValueIds& inputs = stage.anchor.inputs;
    return value == inputs[0] || value == inputs[1] ? Layout::rows : Layout::any;
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const PoolWork work(graph, stage);
    return {work.seconds, PoolRoom(work, nullptr).bytes() + Mapper::kUsualScratchBytes,
            constant_bytes(graph, stage)};
  }

  explicit PoolGradientKernel(const Site& site)
      : work_(site.graph, site.stage),
        x_(site.operand(site.stage.anchor.inputs[0])),
        dy_(site.operand(site.stage.anchor.inputs[1])),
        x_strides_(work_.axes.strides_of(x_)),
        dy_strides_(work_.axes.strides_of(dy_)),
        parts_(ceil_div(work_.channels, work_.width)) {
    Mapper::fit_finish(finish_, site);
    tasks = site.split(work_.seconds, work_.boxes.count * parts_);
    scratch_bytes = PoolRoom(work_, nullptr).bytes() + finish_->scratch_bytes();
  }

  void run(const Worker& worker, int64_t task) const override {
    const PoolRoom room(work_, worker.scratch);
    const int64_t units = work_.boxes.count * parts_;
    for (int64_t unit = cut(units, tasks, task); unit < cut(units, tasks, task + 1); ++unit) {
      const int64_t channel = unit % parts_ * work_.width;
      Visit visit{room, work_.boxes[unit / parts_], std::min(work_.width, work_.channels - channel),
                  x_.data<float>(worker) + channel};
      std::fill_n(room.sums, visit.box.pixels * visit.width, 0.F);
      add_windows(visit, 0, dy_.data<float>(worker) + channel);
      finish_->run(worker.after(room.bytes()), visit.box.first, visit.box.pixels, channel,
                   visit.width, float_block(room.sums, visit.width));
    }
  }

 private:
  struct Visit {
    const PoolRoom& room;
    Boxes::Box box;
    int64_t width;
    const float* x;
    // Of the window: its first tap that is no padding, and how many are none.
    Pixel corner{}, taps{};
    Pace pace{};
  };

  // Those that reach the box, along axis `a` and the later ones.
  void add_windows(Visit& v, size_t a, const float* dy) const {
    const PixelAxis& axis = work_.axes[a];
    const auto [first, end] =
        steps_inside(axis.reach() - 1 - axis.before - v.box.start[a], axis.stride, axis.output,
                     v.box.size[a] + axis.reach() - 1);
    for (int64_t p = first; p < end; ++p) {
      const int64_t start = p * axis.stride - axis.before;
      const auto [tap, last] = steps_inside(start, axis.dilation, axis.size, axis.input);
      v.corner[a] = start + tap * axis.dilation;
      v.taps[a] = last - tap;
      if (last == tap) continue;
      if (a + 1 < kPixelAxes) {
        add_windows(v, a + 1, dy + p * dy_strides_[a]);
      } else {
        const int64_t taps = list_taps(v);
        gradients().to_maximum(v.room.taps, taps, dy + p * dy_strides_[a], v.width);
        v.pace(taps * v.width);
      }
    }
  }

  // Each axis repeats the taps of the later ones. It goes backward, since its first replace those.
  int64_t list_taps(const Visit& v) const {
    PoolTap* taps = v.room.taps;
    taps[0] = {v.x, v.room.sums};
    int64_t count = 1, pitch = v.width;
    for (size_t a = kPixelAxes; a-- > 0; count *= v.taps[a], pitch *= v.box.size[a]) {
      for (int64_t i = v.taps[a]; i-- > 0;) {
        const int64_t place = v.corner[a] + i * work_.axes[a].dilation;
        const int64_t own = place - v.box.start[a];
        const bool is_inside = own >= 0 && own < v.box.size[a];
        for (int64_t j = 0; j < count; ++j) {
          const auto [x, sum] = taps[j];
          taps[i * count + j] = {x + place * x_strides_[a], is_inside && sum != v.room.elsewhere
                                                                ? sum + own * pitch
                                                                : v.room.elsewhere};
        }
      }
    }
    return count;
  }

  PoolWork work_;
  Operand x_, dy_;
  Pixel x_strides_, dy_strides_;
  int64_t parts_;  // Of the channels.
  std::optional<Mapper> finish_;
};

}  // namespace

const Family kPoolGradientFamily = Family::of<PoolGradientKernel>();

}  // namespace rabbet::cpu
