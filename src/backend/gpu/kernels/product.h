// A matrix product or a convolution, as the kernels see either: for each `batch`,
//   result[row, column] = sum over tap and channel of
//                         left[row, tap, channel] * right[tap, channel, column]
#pragma once

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

class ProductWriter {
 public:
  // The anchor is a MatMul, a Conv or a ConvTranspose.
  explicit ProductWriter(Writer& k);

  // These use the kernel's `batch`, `row`, `tap`, `channel` and `column`.
  Point left(int64_t width) const;
  Point right(int64_t width) const;  // Along the columns.
  Point right_by_depth(int64_t width) const;
  Point right_at_position(int64_t width) const;  // With `position` for the tap and the channel.
  Point result(int64_t width) const;
  // Declares `rows`, `columns`, `channels` and `depth`, the number of terms.
  void declare_extents() const;
  // Declares the `tap` and `channel` of the term `position`, which lies in a step from `first` on.
  void find_tap(std::string_view first, int64_t step) const;
  // Reads an operand at its point, less its zero point in the integer form.
  std::string read(size_t operand, const Point& point) const;
  // Reads that zero point alone, at the operand's point or the result's.
  std::string read_zero(size_t operand, const Point& point) const;

  bool has_zero_points() const { return node_.inputs.size() > 2; }
  // True unless each row of the result reads its own row of the left operand.
  bool has_window() const;
  bool is_transposed() const { return node_.as<ConvTranspose>() != nullptr; }
  bool is_depthwise() const { return window_ && channels == 1 && columns == 1; }
  // True if the weights are constants that hold each column once.
  bool has_weights() const;
  // The largest product of its class, for which tiles are chosen.
  ProductWriter largest() const;

  // How to hold constant weights: with the columns innermost, or in rows of `pitch` elements that
  // each hold a column's taps and channels.
  Packing by_depth() const;
  Packing by_column(int64_t pitch) const;

  std::string name;
  int64_t batches = 1, rows = 1, columns = 1, taps = 1, channels = 1;
  bool exact = false;  // With float16 allowed, it still keeps the digits of float32.

 private:
  void measure_matmul();
  void measure_convolution(const Window& window, int64_t groups);

  Writer& k_;
  const Node& node_;
  const Window* window_ = nullptr;
  Dims batch_axes_, row_axes_, depth_axes_;  // The last are the right operand's.
  int64_t column_axis_ = 0;                  // Of the right operand.
};

void write_depthwise(Writer& k, const ProductWriter& product);
// Tiles in local memory. False, with nothing written, if they do not suit the device or the sizes.
bool write_in_local_memory(Writer& k, const ProductWriter& product);
// Tiles in registers, for every device and type.
void write_in_registers(Writer& k, const ProductWriter& product);

}  // namespace rabbet::gpu
