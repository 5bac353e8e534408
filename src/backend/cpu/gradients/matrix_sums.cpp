// A FilterGradient of two matrices, or of a window of one pixel. A step is some of their rows.
#include "backend/cpu/gradients/filter_sums.h"
#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/turned_products.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// x is read once for each panel of dy. Rows that lie further apart than this are first copied,
// unless there are so few panels: each would lie in another page, and in the same sets of a cache.
constexpr int64_t kMostPitchInPlace = 256, kFewPanels = 2;

class MatrixSums : public FilterSums {
 public:
  MatrixSums(const FilterShape& shape, int64_t near_bytes) : pixels_(shape.pixels) {
    steps = ceil_div(pixels_, kDepthPiece);
    depth_ = ceil_div(pixels_, steps);
    widest = near_bytes / (2 * depth_ * 4);  // The next step's x is fetched beside it.
    const int64_t columns = round_up(shape.outputs, gemm().lanes);
    seconds = multiply_seconds(static_cast<double>(pixels_ + steps * kSumOverhead) *
                               static_cast<double>(shape.channels * columns +
                                                   (shape.channels + columns) * kReadInProducts));
  }

  int64_t scratch_bytes(const FilterBlock& largest) const override {
    return depth_ * (gemm().panel + odd_lines(largest.channels)) * 4;
  }

  void sum(const FilterFactors& factors, const FilterBlock& block, int64_t first, int64_t end,
           float* sums, std::byte* scratch) const override {
    const int64_t x_pitch = factors.strides.back(), dy_pitch = factors.dy.pitch / 4;
    auto* panel = reinterpret_cast<float*>(scratch);
    const TurnedProduct::Factor copy{panel + depth_ * gemm().panel, odd_lines(block.channels)};
    TurnedProduct p{.rows = block.channels,
                    .columns = block.outputs,
                    .c = sums,
                    .pitch = block.pitch,
                    .panel = panel};
    for (int64_t step = first; step < end; ++step) {
      check_watch();
      const int64_t row = cut(pixels_, steps, step), next = cut(pixels_, steps, step + 1);
      p.depth = next - row;
      p.a = {factors.x + row * x_pitch, x_pitch};
      p.b = {row_of<float>(factors.dy, row), dy_pitch};
      p.adds = step > first;
      p.next_a = {next < pixels_ ? factors.x + next * x_pitch : nullptr, x_pitch};
      p.next_b = {next < pixels_ ? row_of<float>(factors.dy, next) : nullptr, dy_pitch};
      if (std::abs(x_pitch) > kMostPitchInPlace && block.outputs > kFewPanels * gemm().panel) {
        loops().copy(float_block(copy.data, copy.pitch), float_block(p.a.data, x_pitch), p.depth,
                     block.channels, 4);
        p.a = copy;
      }
      turned_products().multiply(p);
    }
  }

 private:
  int64_t pixels_, depth_;  // The second is of the largest step.
};

}  // namespace

std::unique_ptr<FilterSums> matrix_sums(const FilterShape& shape, int64_t near_bytes) {
  return std::make_unique<MatrixSums>(shape, near_bytes);
}

}  // namespace rabbet::cpu
