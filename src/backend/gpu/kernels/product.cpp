#include "backend/gpu/kernels/product.h"

#include <algorithm>

#include "backend/gpu/kernels/cuda/byte_product.h"
#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"
#include "backend/gpu/kernels/precision.h"
#include "ir/windows.h"

namespace rabbet::gpu {
namespace {

void write_product(Writer& k) {
  const ProductWriter product(k);
  if (product.is_depthwise()) return write_depthwise(k, product);
  if (suits_tensor_cores(k, product)) return write_on_tensor_cores(k, product);
  if (suits_byte_cores(k, product)) return write_on_byte_cores(k, product);
  if (!write_in_local_memory(k, product)) write_in_registers(k, product);
}

}  // namespace

ProductWriter::ProductWriter(Writer& k)
    : name(name_of(k.stage.anchor.op)),
      exact(is_exact(k.graph, k.stage.anchor)),
      k_(k),
      node_(k.stage.anchor) {
  if (const Conv* conv = node_.as<Conv>()) {
    measure_convolution(conv->window, conv->groups);
  } else if (const auto* transpose = node_.as<ConvTranspose>()) {
    measure_convolution(transpose->window, transpose->groups);
  } else {
    measure_matmul();
  }
}

// Where the right operand has no batch of its own, all the left one's leading axes are rows.
void ProductWriter::measure_matmul() {
  const Shape &right = k_.operand_shape(1), &whole = k_.result().shape;
  const int64_t rank = std::ssize(whole);
  const int64_t leading = count(right, 0, rank - 2) == 1 ? 0 : rank - 2;
  batch_axes_ = iota(leading);
  row_axes_ = axes_between(leading, rank - 1);
  depth_axes_ = {rank - 2};
  column_axis_ = rank - 1;
  batches = count_over(whole, batch_axes_);
  rows = count_over(whole, row_axes_);
  columns = whole.back();
  channels = right[rank - 2];
}

void ProductWriter::measure_convolution(const Window& window, int64_t groups) {
  const Shape& whole = k_.result().shape;
  const int64_t rank = std::ssize(whole);
  for (size_t i = 0; i < window.size.size(); ++i) {
    name += fmt::format("{}{}", i == 0 ? '_' : 'x', window.size[i]);
  }
  window_ = &window;
  row_axes_ = iota(rank - 1);
  depth_axes_ = axes_between(1, rank);
  batches = groups;
  rows = count_over(whole, row_axes_);
  columns = whole.back() / groups;
  taps = count(window.size);
  channels = k_.operand_shape(1).back();
}

bool ProductWriter::has_weights() const {
  return k_.graph.constant(node_.inputs[1]) && batch_axes_.empty();
}

// The sizes of weights never change.
ProductWriter ProductWriter::largest() const {
  ProductWriter product = *this;
  product.rows = size_class(rows);
  if (has_weights()) return product;
  for (int64_t* size : {&product.batches, &product.columns, &product.channels})
    *size = size_class(*size);
  return product;
}

bool ProductWriter::has_window() const { return window_ && !is_pointwise(*window_); }

Point ProductWriter::left(int64_t width) const {
  Point point{k_.result().shape, {{"batch", batch_axes_}, {"row", row_axes_}}};
  point.shape.back() = k_.operand_shape(0).back();
  if (has_window()) point = window_point(k_, *window_, is_transposed());
  const bool grouped = window_ && batches > 1;
  point.coordinates.push_back({grouped ? "(batch * channels + channel)" : "channel", {point.axis}});
  point.width = width;
  return point;
}

Point ProductWriter::right(int64_t width) const {
  Point point{k_.operand_shape(1), {}, width, "", column_axis_};
  for (const int64_t axis : batch_axes_) point.shape[axis] = k_.result().shape[axis];
  point.coordinates = {{"batch", batch_axes_},
                       {"tap", {depth_axes_.begin(), depth_axes_.end() - 1}},
                       {"channel", {depth_axes_.back()}},
                       {result(width).coordinates.back().text, {column_axis_}}};
  return point;
}

Point ProductWriter::right_by_depth(int64_t width) const {
  Point point = right(width);
  point.axis = depth_axes_.back();
  return point;
}

Point ProductWriter::right_at_position(int64_t width) const {
  Point point = right(width);
  point.coordinates = {point.coordinates[0], {"position", depth_axes_}, point.coordinates.back()};
  return point;
}

Point ProductWriter::result(int64_t width) const {
  const Shape& shape = k_.result().shape;
  const bool grouped = window_ && batches > 1;
  const Coordinate column{grouped ? "(batch * columns + column)" : "column",
                          {std::ssize(shape) - 1}};
  return {shape, {{"batch", batch_axes_}, {"row", row_axes_}, column}, width};
}

void ProductWriter::declare_extents() const {
  k_.extent("rows", rows);
  k_.extent("columns", columns);
  k_.extent("channels", channels);
  k_.extent("depth", taps * channels);
}

// Where a step lies within one tap, all threads share the work of finding it.
void ProductWriter::find_tap(std::string_view first, int64_t step) const {
  if (taps == 1) return k_.text("const int tap = 0, channel = position;");
  k_.line("const int tap = (uint){} / channels, channel = position - tap * channels;",
          channels % step == 0 ? first : "position");
}

std::string ProductWriter::read(size_t operand, const Point& point) const {
  std::string element = k_.read(node_.inputs[operand], point);
  if (!has_zero_points()) return element;
  return fmt::format("({} - {})", element, read_zero(operand, point));
}

std::string ProductWriter::read_zero(size_t operand, const Point& point) const {
  Point zero = point;
  if (window_) {
    const Shape& shape = k_.operand_shape(operand + 2);
    const auto longest = std::max_element(shape.begin(), shape.end()) - shape.begin();
    zero = {shape,
            {{point.coordinates.back().text, iota(std::ssize(shape))}},
            count(shape) > 1 ? point.width : 1,
            "",
            longest};
  }
  return k_.read(node_.inputs[operand + 2], zero);
}

Packing ProductWriter::by_depth() const {
  const Type& type = k_.graph.type(node_.inputs[1]);
  Dims order = other_axes(type.shape, {column_axis_});
  order.push_back(column_axis_);
  Packing packing{type.dtype, permuted(dense_strides(permuted(type.shape, order)), inverse(order)),
                  type.size()};
  if (k_.half && !exact && type.dtype == DType::f32) {
    packing.dtype = k_.halves;
    packing.sum_stride = type.shape[column_axis_];
  }
  return packing;
}

Packing ProductWriter::by_column(int64_t pitch) const {
  const Shape& shape = k_.operand_shape(1);
  Packing packing{core_halves(k_), Dims(shape.size()), (exact ? 2 : 1) * batches * columns * pitch};
  packing.remainders = exact;
  const Dims strides = dense_strides(permuted(shape, depth_axes_));
  for (size_t i = 0; i < strides.size(); ++i) packing.strides[depth_axes_[i]] = strides[i];
  packing.strides[column_axis_] = pitch;
  return packing;
}

void write(Writer& k, const MatMul&) { write_product(k); }
void write(Writer& k, const Conv&) { write_product(k); }
void write(Writer& k, const ConvTranspose&) { write_product(k); }

}  // namespace rabbet::gpu
