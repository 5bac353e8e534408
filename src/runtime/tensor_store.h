#pragma once

#include "backend/backend.h"
#include "base/memory.h"

namespace rabbet {

// A tensor whose memory is reused from run to run.
class TensorStore {
 public:
  // Makes `tensor` one of this type in host memory, which is kept for smaller ones too.
  const Tensor& fit(DType dtype, const Shape& shape) {
    if (memory_ && tensor.data() == memory_.get() && tensor.dtype() == dtype &&
        tensor.shape() == shape) {
      return tensor;
    }
    tensor = {};
    home_ = nullptr;
    const size_t bytes = Tensor(dtype, shape, static_cast<void*>(nullptr)).bytes();
    if (!memory_ || bytes > capacity_) {
      memory_.reset();
      memory_ = allocate(bytes);
      capacity_ = bytes;
    }
    tensor = Tensor(dtype, shape, memory_.get(), memory_);
    return tensor;
  }

  // The same in a backend's memory.
  const Tensor& fit(const Type& type, Backend& home) {
    if (home_ == &home && tensor.dtype() == type.dtype && tensor.shape() == type.shape)
      return tensor;
    tensor = {};
    home_ = nullptr;
    const Budget::Scope counted_by_the_owner(nullptr);
    tensor = home.allocate(type);
    home_ = &home;
    return tensor;
  }

  Tensor tensor;  // A fresh store's may also be set to a tensor that lies elsewhere.
  Charge charge;  // For whoever counts the store's memory.

 private:
  std::shared_ptr<std::byte> memory_;
  size_t capacity_ = 0;
  const Backend* home_ = nullptr;  // Of `tensor`, if a backend allocated it.
};

}  // namespace rabbet
