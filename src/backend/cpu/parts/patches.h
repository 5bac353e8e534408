#pragma once

#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/parts/mapper.h"

namespace rabbet::cpu {

// The first factor of a convolution or matrix product, a block of rows at a time, for elements of
// any type. Pointwise rows are read where they lie. Otherwise the input pixels under the block are
// staged in the scratch, after the prologue and with their padding, so that every output pixel
// finds its taps at the same offsets.
class Patches {
 public:
  // Stages every row, channels side by side, as elements of `size` bytes. Padding is the byte
  // `fill`, repeated.
  struct Recoding {
    int64_t size;
    std::byte fill;
    std::function<void(const Worker&, int64_t row, Block to, Block from, int64_t rows,
                       int64_t columns)>
        copy;
    Constant source;  // If not empty, it is read in the input's place.
  };
  Patches(const Site& site, const Convolution& geometry, int64_t most_rows, Recoding recoding = {});
  Patches() = default;
  // The scratch that `Patches` would take, about.
  static int64_t estimate_scratch(const Convolution& geometry, const Stage& stage,
                                  int64_t most_rows, int64_t element_size);

  // Gives the addresses of rows from `row` on, and how many: at least one, and none past `end`.
  int64_t gather(const Worker& worker, int64_t row, int64_t end, void* addresses) const;

  // The memory that so many pointwise rows are made from, if it is mostly theirs; otherwise empty.
  std::span<const std::byte> memory_of(const Worker& worker, int64_t row, int64_t rows) const;

  // In elements from a row's address, over the window and then one group's channels. Null if they
  // are 0, 1, 2...
  const int32_t* offsets() const { return offsets_.empty() ? nullptr : offsets_.data(); }
  // So many of them at a time are consecutive.
  int64_t run() const { return run_; }
  int64_t channel_stride() const { return staged_.channel; }
  int64_t scratch_bytes() const {
    return staged_bytes_ + (prologue_ ? prologue_->scratch_bytes() : 0);
  }

 private:
  // One spatial axis; an image has a first one of extent 1.
  struct WindowAxis {
    int64_t input = 1, output = 1, size = 1, stride = 1, dilation = 1, before = 0;
    bool is_single() const { return input == 1 && output == 1 && size == 1 && before == 0; }
    int64_t span(int64_t outputs) const {
      return (outputs - 1) * stride + std::max<int64_t>(size - 1, 0) * dilation + 1;
    }
  };
  // The output lines and pixels of the largest block, and the strides of what it stages.
  struct Staging {
    int64_t lines = 1, pixels = 1;
    int64_t plane = 0, line = 0, pixel = 0, channel = 1, size = 0;
  };
  using WindowAxes = std::array<WindowAxis, 3>;

  static WindowAxes axes_of(const Convolution& geometry);
  static Staging arrange(const WindowAxes& axes, int64_t channels, int64_t most_rows,
                         int64_t most_elements, bool planar);
  void fetch(const Worker& worker, int64_t row, int64_t rows, Block to) const;
  void copy(const Worker& worker, int64_t row, Block to, Block from, int64_t rows,
            int64_t columns) const;
  void fetch_lines(const Worker& worker, int64_t row, int64_t step, int64_t lines, int64_t pixels,
                   std::byte* to) const;
  void pad(std::byte* to, int64_t lines, int64_t pixels) const;

  WindowAxes axes_;
  Staging staged_;
  Matrix source_;  // With a prologue, its largest operand.
  std::optional<Mapper> prologue_;
  std::vector<int32_t> offsets_;
  int64_t channels_ = 0, size_ = 0, most_rows_ = 0, staged_bytes_ = 0, run_ = 1;
  Recoding recoding_;
  bool pointwise_ = false;
};

}  // namespace rabbet::cpu
