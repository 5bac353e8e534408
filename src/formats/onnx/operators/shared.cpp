#include "formats/onnx/operators/shared.h"

namespace rabbet::onnx {

void expect_rank(Value x, int64_t rank, std::string_view what) {
  if (x.rank() != rank) fail("{} must have {} axes, but is {}", what, rank, text(x.type()));
}

void expect_min_rank(Value x, int64_t rank, std::string_view what) {
  if (x.rank() < rank) fail("{} must have at least {} axes, but is {}", what, rank, text(x.type()));
}

void expect_size(size_t size, size_t expected, std::string_view what) {
  if (size != expected) fail("'{}' must have {} entries, but has {}", what, expected, size);
}

int64_t positive(int64_t number, std::string_view what) {
  if (number < 1) fail("'{}' must be positive, but is {}", what, number);
  return number;
}

Dims spatial_extents(Value x) {
  expect_min_rank(x, 3, "the operand");
  return {x.shape().begin() + 2, x.shape().end()};
}

Dims joined(Dims front, const Dims& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Value flattened(Value x, int64_t axis) {
  return reshape(x, {count(x.shape(), 0, axis), count(x.shape(), axis, x.rank())});
}

Value call_host(Builder& builder, HostFunction function, Type result, const Values& operands) {
  HostCall op{std::make_shared<const HostFunction>(std::move(function)), {std::move(result)}};
  return builder.add(std::move(op), operands)[0];
}

Value integer_scalar(Builder& builder, int64_t number) {
  return reshape(integers(builder, {&number, 1}), {});
}

}  // namespace rabbet::onnx
