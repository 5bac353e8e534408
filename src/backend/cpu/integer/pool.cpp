// Pools over bytes, read where they lie.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/bytes.h"
#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/simd/byte_loops.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// An average divides in floats, which is exact up to this divisor.
constexpr int64_t kLargestWindow = 1 << 15;
constexpr int64_t kMostTapsAtOnce = 1 << 12;
// Estimates: starting an output pixel, and reading a byte.
constexpr double kPoolPixelSeconds = 1e-8, kPoolByteSeconds = 3e-11;

double pool_seconds(const Convolution& c) {
  return static_cast<double>(c.rows()) *
         (kPoolPixelSeconds +
          static_cast<double>(c.columns() * count(c.window.size)) * kPoolByteSeconds);
}

// The taps [first, end) of one axis that lie in the input, and how many count toward an average.
struct TapRange {
  int64_t start, first, end, counted;
};

class BytePoolKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const auto* pool = stage.anchor.as<Pool>();
    if (pool == nullptr || stage.prologue || stage.epilogue) return false;
    const ValueId input = stage.anchor.inputs[0];
    return is_byte(graph.dtype(input)) && graph.size(input) > 0 && pool->window.size.size() == 2 &&
           count(pool->window.size) <= kLargestWindow;
  }

  static Layout layout(const Graph&, const Stage&, ValueId) { return Layout::rows; }

  static constexpr auto row_use = window_rows;

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const Convolution c = convolution_of(graph, stage);
    return {pool_seconds(c), round_up(c.window.size[0] * int64_t{sizeof(void*)}, kAlignment)};
  }

  explicit BytePoolKernel(const Site& site)
      : BytePoolKernel(site, convolution_of(site.graph, site.stage)) {}

  BytePoolKernel(const Site& site, const Convolution& c)
      : c_(c),
        pool_(*site.stage.anchor.as<Pool>()),
        source_(site.operand(site.stage.anchor.inputs[0])),
        result_(site.operand(site.stage.anchor.outputs[0])) {
    tasks = site.split(pool_seconds(c), c.output[0] * c.output[1]);
    scratch_bytes = round_up(c.window.size[0] * int64_t{sizeof(void*)}, kAlignment);
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t height = c_.output[1], lines = c_.output[0] * height;
    for (int64_t i = cut(lines, tasks, task); i < cut(lines, tasks, task + 1); ++i) {
      check_watch();
      run_rows(worker, i / height, i % height, i % height + 1);
    }
  }

  void run_rows(const Worker& worker, int64_t image, int64_t first, int64_t end) const override {
    const auto routine = pool_.kind == Pool::Kind::max ? byte_loops().max : byte_loops().average;
    auto** lines = reinterpret_cast<const std::byte**>(worker.scratch);
    const int64_t step = source_.strides[2] * c_.window.dilations[1];
    Pace pace;
    for (int64_t y = first; y < end; ++y) {
      const TapRange down = taps(0, y);
      for (int64_t i = down.first; i < down.end; ++i) {
        lines[i - down.first] =
            source_.row<std::byte>(worker, image, down.start + i * c_.window.dilations[0]);
      }
      auto* out = result_.row<std::byte>(worker, image, y);
      for (int64_t x = 0, pixels = 0; x < c_.output[2]; x += pixels) {
        const TapRange across = taps(1, x);
        pixels = pixels_alike(x, across);
        pace(pixels * (down.end - down.first) * (across.end - across.first));
        routine({lines, down.end - down.first,
                 across.start * source_.strides[2] + across.first * step, across.end - across.first,
                 step, c_.columns(), std::max<int64_t>(down.counted * across.counted, 1),
                 flip_of(source_.dtype), out + x * result_.strides[2], pixels,
                 c_.window.strides[1] * source_.strides[2], result_.strides[2]});
      }
    }
  }

 private:
  // From x on, those whose windows are whole; or 1.
  int64_t pixels_alike(int64_t x, const TapRange& across) const {
    const Window& w = c_.window;
    if (across.end - across.first < w.size[1]) return 1;
    const int64_t whole = (c_.input[2] - w.reach(1) - across.start) / w.strides[1] + 1;
    const int64_t most = std::max<int64_t>(kMostTapsAtOnce / count(w.size), 1);
    return std::min({whole, c_.output[2] - x, most});
  }

  TapRange taps(size_t axis, int64_t output) const {
    const Window& w = c_.window;
    const int64_t start = output * w.strides[axis] - w.before[axis];
    const auto below = [&](int64_t limit) {
      const int64_t distance = limit - start, dilation = w.dilations[axis];
      return std::clamp<int64_t>(dilation == 1 ? distance : ceil_div(distance, dilation), 0,
                                 w.size[axis]);
    };
    const int64_t first = below(0), end = below(c_.input[axis + 1]);
    return {start, first, end,
            pool_.count_padding ? below(c_.input[axis + 1] + w.after[axis]) : end - first};
  }

  Convolution c_;
  Pool pool_;
  Operand source_, result_;
};

}  // namespace

const Family kBytePoolFamily = Family::of<BytePoolKernel>();

}  // namespace rabbet::cpu
