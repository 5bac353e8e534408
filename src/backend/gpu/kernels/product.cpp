#include "backend/gpu/kernels/product.h"

#include <algorithm>

#include "backend/gpu/kernels/column_sums.h"
#include "backend/gpu/kernels/cuda/byte_product.h"
#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"
#include "backend/gpu/kernels/precision.h"
#include "ir/windows.h"

namespace rabbet::gpu {
namespace {

void write_product(Writer& k) {
  ProductWriter product(k);
  if (product.is_depthwise()) return write_depthwise(k, product);
  if (suits_tensor_cores(k, product)) return write_on_tensor_cores(k, product);
  if (suits_byte_cores(k, product)) return write_on_byte_cores(k, product);
  product.split_phases();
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
  } else if (const auto* gradient = node_.as<FilterGradient>()) {
    measure_gradient(*gradient);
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

void ProductWriter::measure_gradient(const FilterGradient& op) {
  const Shape &x = k_.operand_shape(0), &dy = k_.operand_shape(1);
  Window unpadded = op.window;
  unpadded.after = {};
  if (!is_pointwise(unpadded) || !std::equal(x.begin(), x.end() - 1, dy.begin()))
    window_ = &op.window;
  row_axes_ = iota(std::ssize(dy) - 1);
  batches = op.groups;
  rows = dy.back() / batches;
  columns = count(op.window.size) * (x.back() / batches);
  channels = gradient_terms();
}

int64_t ProductWriter::gradient_terms() const { return count_over(k_.operand_shape(1), row_axes_); }

void ProductWriter::split_phases() {
  if (!is_transposed() || !is_all(window_->dilations, 1)) return;
  const Shape& whole = k_.result().shape;
  pieces = count(window_->strides);
  rows = whole[0];
  taps = 1;
  for (size_t i = 0; i < window_->size.size(); ++i) {
    rows *= ceil_div(whole[i + 1], window_->strides[i]);
    taps *= ceil_div(window_->size[i], window_->strides[i]);
  }
}

void ProductWriter::split_sums(int64_t most) {
  constexpr int64_t kWholeSteps = 64;  // Of any tile.
  const int64_t terms = gradient_terms();
  channels = std::min(terms, round_up(ceil_div(terms, most), kWholeSteps));
  pieces = ceil_div(terms, channels);
}

// A phase is known by its `lead`, the first of its taps. So those with the most taps start first.
void ProductWriter::locate(std::string_view number) const {
  if (!is_gradient() && !phased()) return k_.line("const int batch = {};", number);
  k_.line("const int piece = {0} / {1}, batch = {0} % {1};", number, k_.number("batches", batches));
  if (is_gradient()) {
    return k_.line(
        "const int start = piece * {0}, depth = min({0}, {1} - start), channels = depth;",
        k_.number("span", channels), k_.number("terms", gradient_terms()));
  }
  const size_t rank = window_->size.size();
  std::string all;
  for (size_t i = 0; i < rank; ++i) {
    const int64_t stride = window_->strides[i];
    k_.line(R"(const int lead{0} = piece / {1} % {2}, taps{0} = ({3} - lead{0}) / {2};
               const int phase{0} = (lead{0} + {4}) % {2}, ahead{0} = (phase{0} + {5} - lead{0}) / {2};)",
            i + 1, count(window_->strides, i + 1, rank), stride, window_->size[i] + stride - 1,
            stride - first_meeting_tap(*window_, i), window_->before[i]);
    all += fmt::format("{}taps{}", i > 0 ? " * " : "", i + 1);
  }
  k_.line("const int taps = {}, depth = taps * channels;", all);
}

std::string ProductWriter::phase_row(int64_t axis) const {
  const Shape& whole = k_.result().shape;
  const auto extent = [&](int64_t i) { return ceil_div(whole[i], window_->strides[i - 1]); };
  int64_t below = 1;
  for (int64_t i = axis + 1; i + 1 < std::ssize(whole); ++i) below *= extent(i);
  const std::string divisor = k_.number(fmt::format("below{}", axis), below);
  return digit("row", divisor,
               axis > 0 ? k_.number(fmt::format("outputs{}", axis), extent(axis)) : "");
}

std::string ProductWriter::phase_tap(int64_t axis) const {
  std::string tap = "(uint)tap";
  for (int64_t i = std::ssize(window_->size); i > axis; --i)
    tap += fmt::format(" / max(taps{}, 1)", i);
  return fmt::format("(int)({})",
                     digit(tap, "", axis > 1 ? fmt::format("max(taps{}, 1)", axis) : ""));
}

Point ProductWriter::phase_left() const {
  Point point{k_.operand_shape(0), {{phase_row(0), {0}}}, 1, "inside"};
  std::string inside;
  for (int64_t axis = 1; axis < point.axis; ++axis) {
    k_.line("const int at{0} = {1} + ahead{0} - {2};", axis, phase_row(axis), phase_tap(axis));
    inside += fmt::format("{}(uint)at{} < {}", axis > 1 ? " && " : "", axis,
                          k_.number(fmt::format("inputs{}", axis), point.shape[axis]));
    point.coordinates.push_back({fmt::format("at{}", axis), {axis}});
  }
  k_.line("const bool inside = {};", inside);
  return point;
}

Point ProductWriter::gradient_right(int64_t width) const {
  const Shape& x = k_.operand_shape(0);
  Point point{x, {{"(start + channel)", row_axes_}}};
  const std::string inputs = k_.number("inputs", x.back() / batches);
  if (window_) {
    k_.line("const int row = start + channel, tap = column / {};", inputs);
    point = window_point(k_, *window_, x, k_.operand_shape(1));
  }
  point.coordinates.push_back({fmt::format("(batch * {0} + column % {0})", inputs), {point.axis}});
  point.width = width;
  return point;
}

int64_t ProductWriter::left_width() const {
  return widest(is_gradient() ? rows : channels, kFloats);
}

int64_t ProductWriter::column_width() const {
  return widest(is_gradient() ? k_.result().shape.back() : columns, kFloats);
}

bool ProductWriter::has_right_by_depth() const {
  return !is_gradient() && !has_zero_points() && k_.runs_along(node_.inputs[1], depth_axes_.back());
}

bool ProductWriter::has_weights() const {
  return k_.graph.constant(node_.inputs[1]) && batch_axes_.empty();
}

// The sizes of weights never change, and are taken not to if they are inputs in float32.
ProductWriter ProductWriter::largest() const {
  ProductWriter product = *this;
  if (is_gradient()) return product;
  product.rows = size_class(rows);
  if (has_weights() ||
      (!k_.half && !has_zero_points() && k_.is_given(node_.inputs[1]) && batch_axes_.empty()))
    return product;
  for (int64_t* size : {&product.batches, &product.columns, &product.channels})
    *size = size_class(*size);
  return product;
}

bool ProductWriter::has_window() const { return window_ && !is_pointwise(*window_); }

Point ProductWriter::left(int64_t width) const {
  if (is_gradient()) {
    const Coordinate row{"(batch * rows + row)", {std::ssize(row_axes_)}};
    return {k_.operand_shape(1), {{"(start + channel)", row_axes_}, row}, width};
  }
  Point point{k_.result().shape, {{"batch", batch_axes_}, {"row", row_axes_}}};
  point.shape.back() = k_.operand_shape(0).back();
  if (has_window()) point = phased() ? phase_left() : window_point(k_, *window_, is_transposed());
  const bool grouped = window_ && batches > 1;
  point.coordinates.push_back({grouped ? "(batch * channels + channel)" : "channel", {point.axis}});
  point.width = width;
  return point;
}

Point ProductWriter::right(int64_t width) const {
  if (is_gradient()) return gradient_right(width);
  Point point{k_.operand_shape(1), {}, width, "", column_axis_};
  for (const int64_t axis : batch_axes_) point.shape[axis] = k_.result().shape[axis];
  point.coordinates = {{"batch", batch_axes_},
                       {"tap", {depth_axes_.begin(), depth_axes_.end() - 1}},
                       {"channel", {depth_axes_.back()}},
                       {result(width).coordinates.back().text, {column_axis_}}};
  if (!phased()) return point;
  point.coordinates.erase(point.coordinates.begin() + 1);
  for (int64_t axis = 1; axis < depth_axes_.back(); ++axis) {
    point.coordinates.push_back(
        {fmt::format("(lead{} + {} * {})", axis, phase_tap(axis), window_->strides[axis - 1]),
         {axis}});
  }
  return point;
}

Point ProductWriter::right_by_depth(int64_t width) const {
  Point point = right(width);
  point.axis = depth_axes_.back();
  return point;
}

Point ProductWriter::right_at_position(int64_t width, std::string_view first, int64_t step) const {
  const bool apart = is_gradient() || phased();
  if (apart) find_tap(first, step);
  Point point = has_right_by_depth() ? right_by_depth(width) : right(width);
  if (apart) return point;
  point.coordinates = {point.coordinates[0], {"position", depth_axes_}, point.coordinates.back()};
  return point;
}

Point ProductWriter::result(int64_t width) const {
  const Shape& shape = k_.result().shape;
  if (is_gradient()) {
    return {shape,
            {{"(batch * rows + row)", {0}}, {"column", axes_between(1, std::ssize(shape))}},
            width};
  }
  const bool grouped = window_ && batches > 1;
  const Coordinate column{grouped ? "(batch * columns + column)" : "column",
                          {std::ssize(shape) - 1}};
  if (!phased()) return {shape, {{"batch", batch_axes_}, {"row", row_axes_}, column}, width};
  Point point{shape, {{phase_row(0), {0}}}, width};
  for (int64_t axis = 1; axis < point.axis; ++axis) {
    point.coordinates.push_back({phase_pixel(axis), {axis}});
  }
  point.coordinates.push_back(column);
  return point;
}

std::string ProductWriter::phase_pixel(int64_t axis) const {
  return fmt::format("({} * {} + phase{})", phase_row(axis), window_->strides[axis - 1], axis);
}

std::string ProductWriter::has_result() const {
  std::string exists = "row < rows && column < columns";
  for (int64_t axis = 1; phased() && axis <= std::ssize(window_->size); ++axis) {
    exists += fmt::format(" && {} < {}", phase_pixel(axis),
                          k_.number(fmt::format("results{}", axis), k_.result().shape[axis]));
  }
  return exists;
}

void ProductWriter::write(int64_t width, const std::string& element) const {
  if (!is_partial()) return k_.write(result(width), element);
  write_partial_sum(k_, pieces, result(width), element);
}

void ProductWriter::declare_extents() const {
  k_.extent("rows", rows);
  k_.extent("columns", columns);
  if (is_gradient()) return;
  k_.extent("channels", channels);
  if (!phased()) k_.extent("depth", taps * channels);
}

// Where a step lies within one tap, all threads share the work of finding it.
void ProductWriter::find_tap(std::string_view first, int64_t step) const {
  if (is_gradient()) return k_.text("const int channel = position;");
  if (taps == 1) return k_.text("const int tap = 0, channel = position;");
  k_.line("const int tap = (uint){} / channels, channel = position - tap * channels;",
          channels % step == 0 ? first : "position");
}

std::string ProductWriter::read(size_t operand, const Point& point) const {
  std::string element = k_.read(node_.inputs[is_gradient() ? 1 - operand : operand], point);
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
void write_prelude(Writer& k, const Conv&) { relay_filters(k); }
void write_prelude(Writer& k, const ConvTranspose&) { relay_filters(k); }

}  // namespace rabbet::gpu
