// Made-up inputs, for reports and benchmarks.
#include <algorithm>

#include "base/allowance.h"
#include "base/error.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "runtime/signature.h"

namespace rabbet {
namespace {

// Floats are noise in [0, 1), and so are quantized integers over their range. Other integers are
// 1, which serves as an index, a length and a mask.
Tensor made_up(const TensorInfo& info, const Shape& shape) {
  check_tensor(info.dtype, shape);
  Tensor tensor(info.dtype, shape);
  const bool quantized = !info.quantization.scales.empty() || bits_of(info.dtype) == 8;
  Pace pace;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    pace();
    const uint64_t noise = mix(info.name.size(), static_cast<uint64_t>(i)) >> 40;
    Scalar value{.whole = 1};
    if (is_float(info.dtype)) {
      value = scalar(static_cast<double>(noise) * 0x1p-24, info.dtype);
    } else if (quantized && is_integer(info.dtype)) {
      value = convert({.whole = static_cast<int64_t>(noise)}, DType::i64, info.dtype);
    }
    set_element(tensor, i, value);
  }
  return tensor;
}

// A free axis takes the extent that its name has in another input; a free first axis is otherwise
// a batch of one.
Shape default_shape(const TensorInfo& info, const std::map<std::string, int64_t>& named) {
  if (!info.stored_shape.empty()) return info.stored_shape;
  Shape shape;
  for (const Dimension& axis : info.shape) {
    if (axis.extent >= 0) {
      shape.push_back(axis.extent);
    } else if (const auto found = named.find(axis.name); found != named.end()) {
      shape.push_back(found->second);
    } else if (shape.empty()) {
      shape.push_back(1);
    }
  }
  if (!info.has_rank || shape.size() != info.shape.size()) {
    fail(Error::Kind::argument, "input '{}' is {}, which has free axes: give its shape", info.name,
         text(info));
  }
  return shape;
}

}  // namespace

std::vector<Tensor> SignatureFunction::fill_inputs(const Tensors& tensors,
                                                   const Shapes& shapes) const {
  const Allowance allowance(limits_);
  std::vector<Tensor> filled = order_inputs(tensors);
  for (const auto& [name, shape] : shapes) {
    const size_t i = position(name, true);
    if (std::any_of(shape.begin(), shape.end(), [](int64_t extent) { return extent < 0; })) {
      fail(Error::Kind::argument, "the shape {} for input '{}' is negative", text(shape), name);
    }
    if (!filled[i]) filled[i] = made_up(inputs_[i], shape);
    if (filled[i].shape() != shape) {
      fail(Error::Kind::argument, "input '{}' is given the shape {} and a tensor of shape {}", name,
           text(shape), text(filled[i].shape()));
    }
  }
  std::map<std::string, int64_t> named;
  for (size_t i = 0; i < filled.size(); ++i) {
    const std::vector<Dimension>& axes = inputs_[i].shape;
    for (size_t axis = 0; axis < std::min(axes.size(), filled[i].shape().size()); ++axis) {
      if (!axes[axis].name.empty()) named.emplace(axes[axis].name, filled[i].shape()[axis]);
    }
  }
  for (size_t i = 0; i < source_->inputs.size(); ++i) {
    if (!filled[i]) filled[i] = made_up(inputs_[i], default_shape(inputs_[i], named));
  }
  return filled;
}

}  // namespace rabbet
