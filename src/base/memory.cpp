#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/budget.h"
#include "base/error.h"
#include "base/watch.h"

namespace rabbet {
namespace {

// Blocks from here on are mapped, since the heap may keep what is freed.
constexpr size_t kLargeBlock = size_t{128} << 10;
// From here on, smaller ones at least give their pages back.
constexpr size_t kMiddlingBlock = size_t{16} << 10;
// Up to here the heap may keep a short-lived block for the next, such as a weight's next slice.
constexpr size_t kRecycledBlock = size_t{512} << 10;

// AddressSanitizer sees the ends only of exact blocks from the heap.
#ifdef RABBET_ADDRESS_SANITIZER
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

bool is_for_heap(size_t bytes) { return bytes < kLargeBlock || kSanitized; }

std::shared_ptr<std::byte> map_pages(size_t bytes, int flags = 0) {
  void* address =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (address == MAP_FAILED)
    fail(Error::Kind::limit, "out of memory: cannot allocate {} bytes", bytes);
  return {static_cast<std::byte*>(address), [bytes](std::byte* start) { munmap(start, bytes); }};
}

}  // namespace

// One plain allocation with room to align in: lowering makes thousands of tiny tensors.
std::shared_ptr<std::byte> allocate_on_heap(size_t bytes) {
  if (kSanitized) {
    constexpr std::align_val_t kAligned{kAlignment};
    return {static_cast<std::byte*>(operator new(bytes, kAligned)),
            [](std::byte* start) { operator delete(start, kAligned); }};
  }
  const auto block = std::make_shared_for_overwrite<std::byte[]>(bytes + kAlignment);
  return {block, aligned_up(block.get())};
}

std::shared_ptr<std::byte> allocate(size_t bytes) {
  if (!is_for_heap(bytes)) return map_pages(bytes);
  std::shared_ptr<std::byte> block = allocate_on_heap(bytes);
  if (bytes < kMiddlingBlock) return block;
  return {block.get(), [block, bytes](std::byte* start) { discard_pages(start, start + bytes); }};
}

std::shared_ptr<std::byte> allocate_zeros(size_t bytes) {
  std::shared_ptr<std::byte> block = allocate(bytes);
  if (is_for_heap(bytes)) std::fill_n(block.get(), bytes, std::byte{0});
  return block;
}

std::shared_ptr<std::byte> allocate_sparse(size_t bytes) {
  std::shared_ptr<std::byte> pages = map_pages(bytes, MAP_NORESERVE);
  madvise(pages.get(), bytes, MADV_NOHUGEPAGE);
  return pages;
}

std::shared_ptr<std::byte> allocate_charged(size_t bytes) {
  const auto make = bytes <= kRecycledBlock ? allocate_on_heap : allocate;
  if (Budget::current() == nullptr) return make(bytes);
  struct Charged {
    Charge charge;
    std::shared_ptr<std::byte> block;
  };
  const auto both = std::make_shared<Charged>();
  both->charge = charge(static_cast<int64_t>(bytes));
  both->block = make(bytes);
  return {both, both->block.get()};
}

void copy_bytes(void* to, const void* from, size_t bytes) {
  constexpr size_t kBetweenChecks = size_t{16} << 20;  // A long copy can be cancelled.
  for (size_t done = 0; done < bytes; done += kBetweenChecks) {
    if (done > 0) check_watch();
    std::memcpy(static_cast<std::byte*>(to) + done, static_cast<const std::byte*>(from) + done,
                std::min(bytes - done, kBetweenChecks));
  }
}

void prefer_huge_pages(void* start, size_t bytes) {
  if (start != nullptr && !is_for_heap(bytes)) madvise(start, bytes, MADV_HUGEPAGE);
}

void discard_pages(std::byte* first, std::byte* end) {
  first = aligned_up(first, getpagesize());
  end -= reinterpret_cast<uintptr_t>(end) % getpagesize();
  if (first < end) madvise(first, end - first, MADV_DONTNEED);
}

}  // namespace rabbet
