#include "runtime/tensor_home.h"

#include "base/memory.h"
#include "runtime/model.h"

namespace rabbet {

TensorHome::TensorHome(const Model& model) : compiler_(model.impl_->shared->compiler) {}

bool TensorHome::is_device() const { return compiler_.state_home().has_own_memory(); }

Tensor TensorHome::allocate(DType dtype, Shape shape) const {
  const Type type{dtype, shape};
  if (is_device()) return compiler_.state_home().allocate(type);
  const std::shared_ptr<std::byte> pages = allocate_sparse(type.bytes());
  return {dtype, std::move(shape), pages.get(), pages};
}

void TensorHome::reserve(int64_t bytes) const noexcept { compiler_.reserved += bytes; }

int64_t TensorHome::reserved() const noexcept { return compiler_.reserved; }

Tensor front_of(const Tensor& tensor, Shape shape) {
  const auto owner = std::make_shared<Tensor>(tensor);
  if (!tensor.device()) return {tensor.dtype(), std::move(shape), tensor.data(), owner};
  return {tensor.dtype(), std::move(shape), std::shared_ptr<DeviceMemory>(owner, tensor.device())};
}

void copy_within(const Tensor& tensor, std::span<const ByteCopy> parts) {
  if (DeviceMemory* const memory = tensor.device())
    return memory->space.copy(*memory, *memory, parts);
  auto* const start = static_cast<std::byte*>(tensor.data());
  for (const ByteCopy& part : parts) copy_bytes(start + part.to, start + part.from, part.bytes);
}

}  // namespace rabbet
