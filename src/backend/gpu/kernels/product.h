// A matrix product or a convolution, as the kernels see either: for each `batch`,
//   result[row, column] = sum over tap and channel of
//                         left[row, tap, channel] * right[tap, channel, column]
// In a FilterGradient the left operand is dy, the channels are all the pixels, and a column is a
// tap and a channel of x.
#pragma once

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

class ProductWriter {
 public:
  // The anchor is a MatMul, a Conv, a ConvTranspose or a FilterGradient.
  explicit ProductWriter(Writer& k);

  // These cut the work into `pieces`, each with batches of its own. A ConvTranspose gets one for
  // each phase of its strides, with only the taps that reach it. A FilterGradient gets up to so
  // many stretches of its sums, which `write` leaves in the scratch.
  void split_phases();
  void split_sums(int64_t most);
  // Declares `batch`, and all about the piece, from the number of both together.
  void locate(std::string_view number) const;

  // These use the kernel's `batch`, `row`, `tap`, `channel` and `column`.
  Point left(int64_t width) const;   // Along the channels, or the rows of a FilterGradient.
  Point right(int64_t width) const;  // Along the columns.
  Point right_by_depth(int64_t width) const;
  // With `position` for the tap and the channel, as `find_tap` has it.
  Point right_at_position(int64_t width, std::string_view first, int64_t step) const;
  Point result(int64_t width) const;
  // The widest vectors of the left operand, and along the columns.
  int64_t left_width() const;
  int64_t column_width() const;
  // Declares `rows`, `columns`, `channels` and `depth`, the number of terms; or leaves to `locate`
  // what depends on the piece.
  void declare_extents() const;
  // Declares the `tap` and `channel` of the term `position`, which lies in a step from `first` on.
  void find_tap(std::string_view first, int64_t step) const;
  // Reads an operand at its point, less its zero point in the integer form.
  std::string read(size_t operand, const Point& point) const;
  // Reads that zero point alone, at the operand's point or the result's.
  std::string read_zero(size_t operand, const Point& point) const;

  // The condition that `row` and `column` have a result, and the store of that.
  std::string has_result() const;
  void write(int64_t width, const std::string& element) const;
  // The number of the piece's taps.
  std::string own_taps() const { return phased() ? "taps" : std::to_string(taps); }

  bool is_gradient() const { return node_.as<FilterGradient>() != nullptr; }
  bool is_partial() const { return is_gradient() && pieces > 1; }
  // True if the right operand has its terms side by side, and not its columns.
  bool has_right_by_depth() const;
  bool has_zero_points() const { return node_.inputs.size() > 2; }
  // True unless each row of the result reads its own row of the left operand.
  bool has_window() const;
  bool is_transposed() const { return node_.as<ConvTranspose>() != nullptr; }
  bool is_depthwise() const { return !is_gradient() && window_ && channels == 1 && columns == 1; }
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
  int64_t pieces = 1;
  bool exact = false;  // With float16 allowed, it still keeps the digits of float32.

 private:
  void measure_matmul();
  void measure_convolution(const Window& window, int64_t groups);
  void measure_gradient(const FilterGradient& op);
  bool phased() const { return is_transposed() && pieces > 1; }
  // Along a spatial axis, within a phase: the place of `row`, of `tap`, and of the result.
  std::string phase_row(int64_t axis) const;
  std::string phase_tap(int64_t axis) const;
  std::string phase_pixel(int64_t axis) const;
  Point phase_left() const;
  Point gradient_right(int64_t width) const;
  int64_t gradient_terms() const;

  Writer& k_;
  const Node& node_;
  const Window* window_ = nullptr;
  Dims batch_axes_, row_axes_, depth_axes_;  // The last are the right operand's.
  int64_t column_axis_ = 0;                  // Of the right operand.
};

// The prelude of a depthwise convolution whose filters are not constants.
void relay_filters(Writer& k);
void write_depthwise(Writer& k, const ProductWriter& product);
// Tiles in local memory. False, with nothing written, if they do not suit the device or the sizes.
bool write_in_local_memory(Writer& k, const ProductWriter& product);
// How long the faster of the two would take, in the time of one unit for one product.
double time_of_tiles(const Writer& k, const ProductWriter& product);
// Tiles in registers, for every device and type.
void write_in_registers(Writer& k, const ProductWriter& product);

}  // namespace rabbet::gpu
