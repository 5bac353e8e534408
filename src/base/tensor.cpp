#include <rabbet/tensor.hpp>

#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"

namespace rabbet {

Tensor::Tensor(DType dtype, Shape shape) : Tensor(dtype, std::move(shape), nullptr, {}) {
  auto block = allocate_charged(bytes());
  data_ = block.get();
  owner_ = std::move(block);
}

Tensor::Tensor(DType dtype, Shape shape, void* data, std::shared_ptr<const void> owner)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(count(shape_)),
      data_(data),
      owner_(std::move(owner)) {}

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<DeviceMemory> memory)
    : Tensor(dtype, std::move(shape), nullptr, {}) {
  device_ = memory.get();
  owner_ = std::move(memory);
}

Tensor Tensor::reshaped(Shape shape) const {
  if (count(shape) != size_) {
    fail(Error::Kind::argument, "cannot reshape {} to {}", text(shape_), text(shape));
  }
  Tensor result = *this;
  result.shape_ = std::move(shape);
  return result;
}

}  // namespace rabbet
