// A matrix product or a convolution, as the kernels see either: for each `batch`,
//   result[row, column] = sum over tap and channel of left[row, tap, channel] * right[tap, channel,
//   column]
#pragma once

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

class Product {
 public:
  explicit Product(Writer& k);
  Product(Writer& k, const Window& window, int64_t groups, bool transposed);

  // These use the kernel's `batch`, `row`, `tap`, `channel` and `column`.
  Point left(int64_t width) const;
  Point right(int64_t width) const;  // Along the columns.
  Point result(int64_t width) const;
  // Reads an operand at its point, less its zero point in the integer form.
  std::string read(size_t operand, const Point& point) const;

  // How to hold constant weights: with the columns innermost, or in rows of `pitch` elements that
  // each hold a column's taps and channels.
  Packing by_depth() const;
  Packing by_column(int64_t pitch) const;

  std::string name;
  int64_t batches = 1, rows = 1, columns = 1, taps = 1, channels = 1;

 private:
  Writer& k_;
  const Window* window_ = nullptr;
  bool transposed_ = false;
  Dims batch_axes_, row_axes_, depth_axes_;  // The last are the right operand's.
  int64_t column_axis_ = 0;                  // Of the right operand.
};

// Tiles in registers, for every device and type.
void write_tiled(Writer& k, const Product& product);
// Float16 on tensor cores.
bool suits_tensor_cores(const Writer& k, const Product& product);
void write_on_tensor_cores(Writer& k, const Product& product);

}  // namespace rabbet::gpu
