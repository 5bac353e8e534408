// Blocks of host memory.
#pragma once

#include <rabbet/tensor.hpp>

namespace rabbet {

constexpr int64_t kAlignment = 64;

inline std::byte* aligned_up(std::byte* address, int64_t alignment = kAlignment) {
  return address + -reinterpret_cast<uintptr_t>(address) % alignment;
}

// Aligned to kAlignment and not initialised. Large blocks go back to the system when freed.
std::shared_ptr<std::byte> allocate(size_t bytes);
// The same, full of zeros.
std::shared_ptr<std::byte> allocate_zeros(size_t bytes);
// The same from the heap, at any size. It recycles what is freed; mapped pages cost a fault each.
std::shared_ptr<std::byte> allocate_on_heap(size_t bytes);
// Whole pages of zeros, of which only those that are written take memory.
std::shared_ptr<std::byte> allocate_sparse(size_t bytes);
// For a block that is soon freed. It counts toward the thread's budget until then.
std::shared_ptr<std::byte> allocate_charged(size_t bytes);

// As memcpy, but it looks at the thread's watch.
void copy_bytes(void* to, const void* from, size_t bytes);

// Gives the system the pages that lie wholly within the range. They then read as zeros.
void discard_pages(std::byte* first, std::byte* end);

// For a block that has not been touched yet, and all of which will be passed over many times.
void prefer_huge_pages(void* start, size_t bytes);

}  // namespace rabbet
