// A Resize whose last resized axis has too few elements after it to fill a vector. Vectors then lie
// along that axis, and are shuffled out of the line by a table that serves all lines.
#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/resized_lines.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/planes/tiling.h"
#include "backend/cpu/simd/planes.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// So many lines pay for the table. From so many elements on, a pixel is moved as a whole.
constexpr int64_t kLeastResizedLines = 8, kAmplePixel = 5;
// The table of a stretch of a line stays in the first cache.
constexpr int64_t kMostTableEntries = 2048;
constexpr double kShuffledElementSeconds = 1e-10;

class PlaneResizeKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    if (!kResizeFamily.supports(graph, stage)) return false;
    const ValueId y = stage.anchor.outputs[0];
    const int64_t axis = stage.anchor.as<Resize>()->axes.back();
    return elements_over(graph, y, axis + 1, graph.rank(y)) < kAmplePixel;
  }

  static Layout layout(const Graph&, const Stage& stage, ValueId value) {
    return value == ResizedLines::source_of(stage) ? Layout::dense
                                                   : Sink::layout(stage, value, Layout::dense);
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t rows) {
    Cost cost = kResizeFamily.cost(graph, stage, rows);
    cost.scratch_bytes += kMostTableEntries * int64_t{sizeof(int32_t) + sizeof(float)};
    return cost;
  }

  explicit PlaneResizeKernel(const Site& site) : lines_(site) {
    const Type& y = site.graph.type(site.stage.anchor.outputs[0]);
    const int64_t axis = site.stage.anchor.as<Resize>()->axes.back(), taps = lines_.last().taps;
    const int64_t input = lines_.source().shape[axis];
    const Around around(y.shape, axis);
    size_ = static_cast<int64_t>(size_of(y.dtype));
    unit_ = size_ < 4 ? 1 : 4;
    inner_ = around.inner;
    count_ = around.outer;
    const int64_t units = inner_ * size_ / unit_;
    stretch_ = std::min(around.extent, std::max(kMostTableEntries / taps / units, kLineFloats));
    // Lines go in pairs, so that one which repeats the last is mostly a copy.
    sink_.fit(site, 2 * stretch_ * inner_);
    const int64_t entries = round_up(stretch_ * units, kLineFloats) * taps;
    indices_at_ = round_up(sink_.scratch_bytes(), kAlignment);
    weights_at_ = indices_at_ + entries * 4;
    spans_at_ = weights_at_ + entries * 4;
    line_at_ = spans_at_ + round_up(entries / plane_routines().lanes * 8, kAlignment);
    scratch_bytes = line_at_ + kAlignment + (lines_.terms() > 1 ? input * inner_ * 4 : 0);
    const int64_t reads = taps + lines_.terms() * ceil_div(input, around.extent);
    tasks = site.split(static_cast<double>(y.size() * reads) * kShuffledElementSeconds, count_);
    flushes_denormals = false;
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t extent = lines_.last().extent, end = cut(count_, tasks, task + 1);
    Pace pace;
    for (int64_t first = 0; first < extent; first += stretch_) {
      const int64_t pixels = std::min(stretch_, extent - first), elements = pixels * inner_;
      const Shuffle shuffle = tabulate(worker, first, pixels);
      const int64_t most = pixels == extent ? sink_.capacity() / elements / 2 * 2 : 1;
      for (int64_t line = cut(count_, tasks, task); line < end; line += most) {
        const int64_t lines = std::min(most, end - line), at = (line * extent + first) * inner_;
        auto* y = sink_.open<std::byte>(worker, at);
        const std::byte* last = nullptr;
        for (int64_t i = 0; i < lines; ++i, y += elements * size_) {
          const std::byte* x = source(worker, line + i, shuffle);
          if (std::exchange(last, x) == x && x != worker.scratch + line_at_) {
            std::memcpy(y, y - elements * size_, elements * size_);
          } else {
            plane_routines().shuffle(shuffle, x, y);
          }
        }
        sink_.close(worker, at, lines * elements);
        pace(lines * (elements * shuffle.taps + shuffle.length * lines_.terms()));
      }
    }
  }

 private:
  Shuffle tabulate(const Worker& worker, int64_t first, int64_t pixels) const {
    const auto& [extent, taps, stride, indices, weights] = lines_.last();
    const int64_t lanes = plane_routines().lanes, units = inner_ * size_ / unit_;
    const int32_t* given = indices->data<int32_t>(worker) + first * taps;
    const auto [low, high] = std::ranges::minmax(std::span(given, pixels * taps));
    const Shuffle shuffle{.indices = reinterpret_cast<int32_t*>(worker.scratch + indices_at_),
                          .weights = reinterpret_cast<float*>(worker.scratch + weights_at_),
                          .spans = reinterpret_cast<Shuffle::Span*>(worker.scratch + spans_at_),
                          .taps = taps,
                          .unit = unit_,
                          .count = pixels * units,
                          .start = low * units,
                          .length = (high - low + 1) * units};
    for (int64_t t = 0; t < taps; ++t) {
      int64_t pixel = 0, unit = 0;
      for (int64_t row = t, done = 0; done < shuffle.count; row += taps) {
        Shuffle::Span span{INT32_MAX, 0};
        for (int64_t i = row * lanes; i < (row + 1) * lanes; ++i) {
          const auto index = static_cast<int32_t>((given[pixel * taps + t] - low) * units + unit);
          shuffle.indices[i] = index;
          shuffle.weights[i] = weights.data<float>(worker)[(first + pixel) * taps + t];
          span = {std::min(span.first, index), std::max(span.last, index)};
          // The lanes that are left over repeat the last.
          if (++done >= shuffle.count || ++unit < units) continue;
          unit = 0;
          ++pixel;
        }
        shuffle.spans[row] = span;
      }
    }
    return shuffle;
  }

  // What the stretch reads of one line, and at least a vector.
  const std::byte* source(const Worker& worker, int64_t line, const Shuffle& shuffle) const {
    std::byte* own = worker.scratch + line_at_;
    if (lines_.terms() > 1) {
      lines_.blend(worker, line, shuffle.start, 1, shuffle.length, reinterpret_cast<float*>(own));
      return own;
    }
    const std::byte* x = lines_.find(worker, line) + shuffle.start * unit_;
    if (shuffle.length >= kLineFloats) return x;
    std::memcpy(own, x, shuffle.length * unit_);
    return own;
  }

  ResizedLines lines_;
  Sink sink_;
  int64_t size_, unit_;              // The bytes of an element, and of what a lane moves.
  int64_t count_, stretch_, inner_;  // Lines, the most pixels at once, and the elements of one.
  int64_t indices_at_, weights_at_, spans_at_, line_at_;  // In the scratch.
};

std::unique_ptr<Kernel> make_resize(const Site& site) {
  const Node& node = site.stage.anchor;
  const int64_t lines = count(site.graph.shape(node.outputs[0]), 0, node.as<Resize>()->axes.back());
  // Tables that the graph computes are those of scattered points, which shuffles would search for.
  const bool scattered = site.plan.places[node.inputs.back()].space == Place::Space::arena;
  if (scattered || lines < kLeastResizedLines ||
      site.graph.type(node.inputs[0]).bytes() > INT32_MAX)
    return kResizeFamily.make(site);
  return std::make_unique<PlaneResizeKernel>(site);
}

}  // namespace

const Family kPlaneResizeFamily{PlaneResizeKernel::supports,
                                PlaneResizeKernel::layout,
                                Kernel::row_use,
                                PlaneResizeKernel::cost,
                                make_resize,
                                sizeof(PlaneResizeKernel)};

}  // namespace rabbet::cpu
