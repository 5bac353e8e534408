#include "backend/gpu/kernels/product.h"

#include <algorithm>

#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"

namespace rabbet::gpu {
namespace {

bool is_pointwise(const Window& window) {
  const auto all = [](const Dims& dims, int64_t value) {
    return std::count(dims.begin(), dims.end(), value) == std::ssize(dims);
  };
  return all(window.size, 1) && all(window.strides, 1) && all(window.before, 0) &&
         all(window.after, 0);
}

// A thread sums the window for a few channels of one pixel.
void write_depthwise(Writer& k, const Product& product) {
  const Point out = each_vector(k, "depthwise_" + product.name);
  k.constant("WIDTH", out.width);
  k.pack(k.operand(1), product.by_depth());
  k.line("{} sum[WIDTH] = {{0}};", register_type(sum_type(k.result().dtype)));
  k.unroll(product.taps <= 25 ? product.taps : 7);
  k.open("for (int tap = 0; tap < {}; ++tap)", product.taps);
  Point in = product.left(out.width), weights = product.right(out.width);
  in.coordinates.back().text = weights.coordinates.back().text = "column";
  const std::string x = product.read(0, in), w = product.read(1, weights);
  k.line("EACH(j, WIDTH) sum[j] += {} * {};\n}}",
         in.guard.empty() ? x : fmt::format("(inside ? {} : 0)", x), w);
  k.write(out, "sum[j]");
}

void write_product(Writer& k, const Product& product) {
  if (suits_tensor_cores(k, product)) return write_on_tensor_cores(k, product);
  write_tiled(k, product);
}

void write_convolution(Writer& k, const Product& product) {
  if (product.channels == 1 && product.columns == 1) return write_depthwise(k, product);
  write_product(k, product);
}

}  // namespace

// Where the right operand has no batch of its own, all the left one's leading axes are rows.
Product::Product(Writer& k) : name("matmul"), k_(k) {
  const Shape &right = k.operand_shape(1), &shape = k.result().shape;
  const int64_t rank = std::ssize(shape);
  const int64_t leading = count(right, 0, rank - 2) == 1 ? 0 : rank - 2;
  batch_axes_ = iota(leading);
  row_axes_ = axes_between(leading, rank - 1);
  depth_axes_ = {rank - 2};
  column_axis_ = rank - 1;
  batches = count_over(shape, batch_axes_);
  rows = count_over(shape, row_axes_);
  columns = shape.back();
  channels = right[rank - 2];
}

Product::Product(Writer& k, const Window& window, int64_t groups, bool transposed)
    : name(transposed ? "conv_transpose" : "conv"),
      batches(groups),
      k_(k),
      window_(&window),
      transposed_(transposed) {
  const Shape& shape = k.result().shape;
  const int64_t rank = std::ssize(shape);
  for (size_t i = 0; i < window.size.size(); ++i) {
    name += fmt::format("{}{}", i == 0 ? '_' : 'x', window.size[i]);
  }
  row_axes_ = iota(rank - 1);
  depth_axes_ = axes_between(1, rank);
  rows = count_over(shape, row_axes_);
  columns = shape.back() / groups;
  taps = count(window.size);
  channels = k.operand_shape(1).back();
}

Point Product::left(int64_t width) const {
  Point point{k_.result().shape, {{"batch", batch_axes_}, {"row", row_axes_}}};
  point.shape.back() = k_.operand_shape(0).back();
  if (window_ && !is_pointwise(*window_)) point = window_point(k_, *window_, transposed_);
  const bool grouped = window_ && batches > 1;
  point.coordinates.push_back({grouped ? "(batch * channels + channel)" : "channel", {point.axis}});
  point.width = width;
  return point;
}

Point Product::right(int64_t width) const {
  Point point{k_.operand_shape(1), {}, width, "", column_axis_};
  for (const int64_t axis : batch_axes_) point.shape[axis] = k_.result().shape[axis];
  point.coordinates = {{"batch", batch_axes_},
                       {"tap", {depth_axes_.begin(), depth_axes_.end() - 1}},
                       {"channel", {depth_axes_.back()}},
                       {result(width).coordinates.back().text, {column_axis_}}};
  return point;
}

Point Product::result(int64_t width) const {
  const Shape& shape = k_.result().shape;
  const bool grouped = window_ && batches > 1;
  const Coordinate column{grouped ? "(batch * columns + column)" : "column",
                          {std::ssize(shape) - 1}};
  return {shape, {{"batch", batch_axes_}, {"row", row_axes_}, column}, width};
}

std::string Product::read(size_t operand, const Point& point) const {
  std::string element = k_.read(k_.operand(operand), point);
  if (k_.stage.anchor.inputs.size() == 2) return element;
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
  return fmt::format("({} - {})", element, k_.read(k_.operand(operand + 2), zero));
}

Packing Product::by_depth() const {
  const Type& type = k_.graph.type(k_.operand(1));
  Dims order = other_axes(type.shape, {column_axis_});
  order.push_back(column_axis_);
  return {k_.half && type.dtype == DType::f32 ? DType::f16 : type.dtype,
          permuted(dense_strides(permuted(type.shape, order)), inverse(order)), type.size(),
          type.shape[column_axis_]};
}

Packing Product::by_column(int64_t pitch) const {
  const Shape& shape = k_.operand_shape(1);
  Packing packing{DType::f16, Dims(shape.size()), columns * pitch};
  const Dims strides = dense_strides(permuted(shape, depth_axes_));
  for (size_t i = 0; i < strides.size(); ++i) packing.strides[depth_axes_[i]] = strides[i];
  packing.strides[column_axis_] = pitch;
  return packing;
}

void write(Writer& k, const MatMul&) { write_product(k, Product(k)); }

void write(Writer& k, const Conv& op) {
  write_convolution(k, Product(k, op.window, op.groups, false));
}

void write(Writer& k, const ConvTranspose& op) {
  write_convolution(k, Product(k, op.window, op.groups, true));
}

}  // namespace rabbet::gpu
