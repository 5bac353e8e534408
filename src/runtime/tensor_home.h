// For a caller that keeps large tensors from run to run, such as a language model's caches.
#pragma once

#include <rabbet/rabbet.hpp>

#include "backend/memory_space.h"

namespace rabbet {

class Compiler;

// Where a model works on them best: on its device if it runs wholly on one, or else on the host.
// The model must outlive it.
class TensorHome {
 public:
  explicit TensorHome(const Model& model);

  bool is_device() const;
  // Its elements are not touched. On the host it takes memory as they are written.
  Tensor allocate(DType dtype, Shape shape) const;

  // Takes bytes from the model's memory limit, or with a negative number gives them back. Plans
  // that are made from then on fit what is left.
  void reserve(int64_t bytes) const noexcept;
  int64_t reserved() const noexcept;

 private:
  Compiler& compiler_;
};

// The first elements of a tensor, wherever it lies.
Tensor front_of(const Tensor& tensor, Shape shape);

// No part may overlap itself.
void copy_within(const Tensor& tensor, std::span<const ByteCopy> parts);

}  // namespace rabbet
