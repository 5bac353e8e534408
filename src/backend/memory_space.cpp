#include "backend/memory_space.h"

#include <array>
#include <cstring>

#include "base/error.h"

namespace rabbet {

void DeviceMemory::expect_unmapped() const {
  if (mapped) fail(Error::Kind::argument, "a tensor is still mapped: unmap it first");
}

std::shared_ptr<DeviceMemory> MemorySpace::adopt(void*, size_t, std::shared_ptr<const void>) {
  fail(Error::Kind::argument, "{} cannot take another library's memory", name);
}

void MemorySpace::synchronize(void*) {
  fail(Error::Kind::argument, "{} cannot wait for another library's work", name);
}

Tensor allocate_beside(const Tensor& other) {
  if (!other.device()) return {other.dtype(), other.shape()};
  return {other.dtype(), other.shape(), other.device()->space.allocate(other.bytes())};
}

void copy_tensor(const Tensor& from, const Tensor& to) {
  const DeviceMemory* const memory = from.device() ? from.device() : to.device();
  if (memory) memory->expect_unmapped();
  if (from.size() == 0) return;
  if (from.device() && to.device()) {
    memory->space.copy(*to.device(), *memory, std::array{ByteCopy{from.bytes()}});
  } else if (from.device()) {
    memory->space.download(to.data(), *memory, from.bytes());
  } else if (to.device()) {
    memory->space.upload(*memory, from.data(), from.bytes());
  } else {
    std::memcpy(to.data(), from.data(), from.bytes());
  }
}

}  // namespace rabbet
