// A FilterGradient as a product whose depth is the pixels. A step is a box of them. What its
// windows cover of x is staged with the padding, so that each tap of each channel is a row of the
// first factor, read through one table of offsets. dy is the second.
#include <algorithm>

#include "backend/cpu/gradients/filter_sums.h"
#include "backend/cpu/parts/panels.h"
#include "backend/cpu/simd/gradients.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// A box has fewer pixels than the most if so many channels would otherwise stage too many floats.
constexpr int64_t kMostBoxPixels = 256, kLeastBoxPixels = 32;
constexpr int64_t kUsualWidth = 64, kUsualDepthwiseWidth = 256, kMostStagedFloats = 1 << 16;
// So many columns of dy are packed at once.
constexpr int64_t kPackedColumns = 64;

// An axis is staged as the run that its windows cover, or as one for each tap if that is shorter.
struct StagedAxis {
  StagedAxis() = default;
  StagedAxis(const PixelAxis& axis, int64_t outputs, int64_t inner)
      : length((outputs - 1) * axis.stride + axis.reach()), inner(inner) {
    if (axis.size * outputs >= length) {
      output_step = axis.stride;
      tap_step = axis.dilation;
    } else {
      runs = axis.size;
      tap_step = length = outputs;
      step = axis.stride;
    }
  }

  int64_t pixels() const { return runs * length * inner; }

  int64_t runs = 1, length = 1, step = 1;  // The last is through x.
  int64_t inner = 1;                       // The staged pixels of the later axes.
  int64_t output_step = 1, tap_step = 1;   // Through what is staged.
};

class DirectSums : public FilterSums {
 public:
  DirectSums(const FilterShape& shape, int64_t near_bytes)
      : shape_(shape), boxes_(shape.axes.all(&PixelAxis::output), kMostBoxPixels) {
    const int64_t all = shape.groups * shape.channels;
    const int64_t width = std::min(all, shape.is_depthwise() ? kUsualDepthwiseWidth : kUsualWidth);
    while (arrange() * width > kMostStagedFloats && boxes_.pixels >= 2 * kLeastBoxPixels)
      boxes_ = Boxes(boxes_.extents, boxes_.pixels * 2 / 3);
    steps = boxes_.count;
    widest = near_bytes / 4 / staged_[0].pixels();
    const int64_t columns = shape.is_depthwise() ? 1 : round_up(shape.outputs, gemm().lanes);
    seconds =
        multiply_seconds(static_cast<double>(all * shape.taps * columns) *
                             static_cast<double>(shape.pixels + steps * kSumOverhead) +
                         static_cast<double>(steps * kReadInProducts) *
                             static_cast<double>(all * staged_[0].pixels() +
                                                 shape.groups * shape.outputs * boxes_.pixels));
  }

  int64_t scratch_bytes(const FilterBlock& largest) const override {
    return Room(*this, largest, nullptr).bytes();
  }

  void sum(const FilterFactors& factors, const FilterBlock& block, int64_t first, int64_t end,
           float* sums, std::byte* scratch) const override {
    const Room room(*this, block, scratch);
    list_offsets(boxes_.size, staged_steps(&StagedAxis::output_step, room.pitch), room.pixels);
    list_offsets(shape_.axes.all(&PixelAxis::size), staged_steps(&StagedAxis::tap_step, room.pitch),
                 room.taps);
    for (int64_t tap = 0, row = 0; tap < shape_.taps; ++tap) {
      for (int64_t c = 0; c < block.channels; ++c, ++row) {
        room.rows[row] = room.x + room.taps[tap] + c;
        room.sums[row] = sums + row * block.pitch;
      }
    }
    for (int64_t step = first; step < end; ++step) {
      check_watch();
      const Boxes::Box box = boxes_[step];
      stage({factors, box.start, block.width(), room.pitch}, 0, factors.x, room.x);
      Block dy = factors.dy;
      dy.data += box.first * dy.pitch;
      if (shape_.is_depthwise()) {
        gradients().depthwise({box.pixels, shape_.taps, block.groups, room.rows, room.pixels,
                               row_of<float>(dy, 0), dy.pitch / 4, room.sums, step > first});
      } else {
        multiply(room, block, dy, box.pixels, step > first);
      }
    }
  }

 private:
  struct Room : Shelves {
    // Half a line more keeps the pixels of a stride of 1 or 2 out of each other's sets.
    Room(const DirectSums& of, const FilterBlock& block, std::byte* scratch)
        : Shelves(scratch),
          pitch(block.width() + (block.width() % (2 * kLineFloats) == 0 ? kLineFloats / 2 : 0)),
          x(take<float>(of.staged_[0].pixels() * (block.width() + kLineFloats / 2) + kLineFloats)),
          dy(take<float>(of.boxes_.pixels * kPackedColumns)),
          pixels(take<int32_t>(of.boxes_.pixels)),
          taps(take<int32_t>(of.shape_.taps)),
          rows(take<const float*>(of.shape_.taps * block.channels)),
          sums(take<float*>(of.shape_.taps * block.channels)) {}

    int64_t pitch;
    float *x, *dy;
    int32_t *pixels, *taps;  // Their offsets in x.
    const float** rows;
    float** sums;
  };
  struct Staging {
    const FilterFactors& factors;
    Pixel start;
    int64_t width, pitch;
  };

  // Gives the pixels that a box stages.
  int64_t arrange() {
    int64_t inner = 1;
    for (size_t a = kPixelAxes; a-- > 0; inner = staged_[a].pixels())
      staged_[a] = StagedAxis(shape_.axes[a], boxes_.size[a], inner);
    return inner;
  }

  Pixel staged_steps(int64_t StagedAxis::* step, int64_t pitch) const {
    Pixel floats;
    for (size_t a = 0; a < kPixelAxes; ++a) floats[a] = staged_[a].*step * staged_[a].inner * pitch;
    return floats;
  }

  // Axis `a` and the later ones.
  void stage(const Staging& s, size_t a, const float* from, float* to) const {
    const PixelAxis& axis = shape_.axes[a];
    const StagedAxis& staged = staged_[a];
    const int64_t each = staged.inner * s.pitch, stride = s.factors.strides[a];
    for (int64_t run = 0; run < staged.runs; ++run, to += staged.length * each) {
      const int64_t start = s.start[a] * axis.stride + run * axis.dilation - axis.before;
      const auto [first, end] = steps_inside(start, staged.step, staged.length, axis.input);
      std::fill(to, to + first * each, 0.F);
      std::fill(to + end * each, to + staged.length * each, 0.F);
      const auto at = [&](int64_t i) { return from + (start + i * staged.step) * stride; };
      if (a + 1 < kPixelAxes) {
        for (int64_t i = first; i < end; ++i) stage(s, a + 1, at(i), to + i * each);
      } else if (first < end) {
        loops().copy(float_block(to + first * each, each),
                     float_block(at(first), staged.step * stride, s.factors.channel_stride),
                     end - first, s.width, 4);
      }
    }
  }

  void multiply(const Room& room, const FilterBlock& block, Block dy, int64_t pixels,
                bool adds) const {
    FloatProduct product{
        shape_.taps * block.channels, 0, pixels, room.rows, room.pixels, room.dy, room.sums,
        adds ? room.sums : nullptr};
    for (int64_t group = 0; group < block.groups; ++group) {
      for (int64_t output = 0; output < block.outputs; output += kPackedColumns) {
        product.columns = std::min(kPackedColumns, block.outputs - output);
        product.a_shift = group * block.channels;
        product.c_shift = group * block.outputs + output;
        pack_panels(room.dy, {dy.data + product.c_shift * dy.step, dy.pitch, dy.step}, pixels,
                    product.columns);
        gemm().multiply(product);
      }
    }
  }

  FilterShape shape_;
  Boxes boxes_;
  std::array<StagedAxis, kPixelAxes> staged_;
};

}  // namespace

std::unique_ptr<FilterSums> direct_sums(const FilterShape& shape, int64_t near_bytes) {
  return std::make_unique<DirectSums>(shape, near_bytes);
}

}  // namespace rabbet::cpu
