#include <rabbet/tensor.hpp>

#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"

namespace rabbet {

Tensor::Tensor(DType dtype, Shape shape) : Tensor(dtype, std::move(shape), nullptr, {}) {
  if (dtype == DType::string) {
    auto strings = std::make_shared<std::vector<std::string>>(size_);
    data_ = strings->data();
    owner_ = std::move(strings);
    return;
  }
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
  if (dtype == DType::string) fail(Error::Kind::argument, "strings cannot lie on a device");
  device_ = memory.get();
  owner_ = std::move(memory);
}

std::string_view name_of(Tensor::Kind kind) {
  using enum Tensor::Kind;
  return kind == array ? "array" : kind == sequence ? "sequence" : kind == map ? "map" : "maps";
}

Tensor Tensor::sequence(DType dtype, std::vector<Tensor> elements) {
  Tensor container;
  container.dtype_ = dtype;
  container.kind_ = Kind::sequence;
  container.size_ = 0;
  container.owner_ = std::make_shared<std::vector<Tensor>>(std::move(elements));
  return container;
}

Tensor Tensor::map(Tensor keys, Tensor values) {
  const size_t rank = values.shape().size();
  if (keys.shape().size() != 1 || rank < 1 || rank > 2 || values.shape().back() != keys.size()) {
    fail(Error::Kind::argument, "a map takes keys[K] and values[K] or [N,K], not {} and {}",
         text(keys.shape()), text(values.shape()));
  }
  const DType dtype = values.dtype();
  Tensor container = sequence(dtype, {std::move(keys), std::move(values)});
  container.kind_ = rank == 1 ? Kind::map : Kind::maps;
  return container;
}

std::span<const Tensor> Tensor::items() const noexcept {
  if (kind_ == Kind::array) return {};
  return *static_cast<const std::vector<Tensor>*>(owner_.get());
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
