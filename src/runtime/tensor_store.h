#pragma once

#include "base/budget.h"
#include "base/memory.h"

namespace rabbet {

// A tensor whose memory is reused from run to run.
struct Cell {
  Tensor tensor;  // May also be set to a tensor that lies elsewhere.

  size_t engine = 0;  // Whose device holds `tensor`, if any does.
  Charge charge;      // For whoever counts the cell's memory.

  // Makes `tensor` one of this type in the cell's own memory.
  const Tensor& fit(DType dtype, const Shape& shape) {
    if (memory_ && tensor.data() == memory_.get() && tensor.dtype() == dtype &&
        tensor.shape() == shape) {
      return tensor;
    }
    tensor = {};
    const size_t bytes = Tensor(dtype, shape, static_cast<void*>(nullptr)).bytes();
    if (!memory_ || bytes > capacity_) {
      memory_.reset();
      memory_ = allocate(bytes);
      capacity_ = bytes;
    }
    tensor = Tensor(dtype, shape, memory_.get(), memory_);
    return tensor;
  }

 private:
  std::shared_ptr<std::byte> memory_;
  size_t capacity_ = 0;
};

}  // namespace rabbet
