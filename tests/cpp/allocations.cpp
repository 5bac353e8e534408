#include "allocations.h"

#include <malloc.h>

#include <atomic>
#include <new>

namespace {

std::atomic<int64_t> calls = 0;

void* counted(void* block) {
  ++calls;
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

}  // namespace

int64_t allocations() { return calls; }

// The array and nothrow forms call these.
void* operator new(size_t bytes) { return counted(malloc(bytes)); }
void* operator new(size_t bytes, std::align_val_t alignment) {
  return counted(memalign(static_cast<size_t>(alignment), bytes));
}
void operator delete(void* block) noexcept { free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { free(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { free(block); }
