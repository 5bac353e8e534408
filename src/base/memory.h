// Host memory: aligned blocks and mapped files.
#pragma once

#include <rabbet/tensor.hpp>

namespace rabbet {

constexpr int64_t kAlignment = 64;

inline std::byte* aligned_up(std::byte* address, int64_t alignment = kAlignment) {
  return address + -reinterpret_cast<uintptr_t>(address) % alignment;
}

// Aligned to kAlignment and not initialised. Large blocks go back to the system when freed.
std::shared_ptr<std::byte> allocate(size_t bytes);
// The same from the heap, at any size. It recycles what is freed; mapped pages cost a fault each.
std::shared_ptr<std::byte> allocate_on_heap(size_t bytes);

// The bytes of a model or of its weights.
class File {
 public:
  // Mapped read-only, or with `copy` read into memory.
  static std::shared_ptr<const File> open(const std::string& path, bool copy = false);
  static std::shared_ptr<const File> copy_of(std::span<const std::byte> bytes);

  std::span<const std::byte> bytes() const { return {data_.get(), size_}; }
  // Lets go of the mapped pages that hold `range`; they are read again when touched.
  void release(std::span<const std::byte> range) const;

 private:
  std::shared_ptr<std::byte> data_;
  size_t size_ = 0;
  bool mapped_ = false;
};

}  // namespace rabbet
