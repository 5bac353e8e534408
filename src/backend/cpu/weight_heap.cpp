#include "backend/cpu/weight_heap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <chrono>

#include "base/shape.h"

namespace rabbet::cpu {
namespace {

constexpr int64_t kHugePage = 2 << 20;
// Clearing a huge page takes 0.1 ms. One can take 7 ms where the kernel must compact memory, or a
// virtual machine get it back from its host: too much for a small model to risk, or any to repeat.
constexpr auto kPatience = std::chrono::milliseconds(2);
constexpr int64_t kLargeModel = 32 << 20;
// A plan for a new shape packs next to nothing, and should not clear a huge page for it.
constexpr int64_t kLeastHead = 64 << 10;
// A smaller block has too few pages to pay for a system call.
constexpr int64_t kLeastPopulated = 8 << 10;
constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older headers lack.

// On the pages that start within the range. A kernel that refuses the advice is only slower.
void advise(std::byte* first, std::byte* end, int advice) {
  first = aligned_up(first, getpagesize());
  if (first < end) madvise(first, end - first, advice);
}

}  // namespace

WeightHeap::~WeightHeap() { advise(next_, end_, MADV_DONTNEED); }

// What is left over from whole huge pages comes first, so that the last one is filled.
void WeightHeap::reserve() {
  const int64_t huge = (expected_ - kLeastHead) / kHugePage * kHugePage;
  memory_ = allocate_zeros(expected_ + kHugePage);
  std::byte* boundary = aligned_up(memory_.get() + expected_ - huge, kHugePage);
  next_ = boundary - (expected_ - huge) / kAlignment * kAlignment;
  end_ = boundary + huge;
  unfetched_ = boundary;
}

void WeightHeap::fetch_huge_pages() {
  while (unfetched_ < next_) {
    const auto start = std::chrono::steady_clock::now();
    advise(unfetched_, unfetched_ + kHugePage, MADV_HUGEPAGE);
    *unfetched_ = {};
    const bool quick = std::chrono::steady_clock::now() - start < kPatience;
    unfetched_ = quick ? unfetched_ + kHugePage : end_;
  }
}

std::shared_ptr<std::byte> WeightHeap::take(int64_t bytes) {
  if (!memory_ && expected() >= kLargeModel) reserve();
  std::shared_ptr<std::byte> block;
  if (memory_ && bytes <= end_ - next_) {
    block = {next_,
             [heap = memory_, bytes](std::byte* start) { discard_pages(start, start + bytes); }};
    next_ += round_up(bytes, kAlignment);
    fetch_huge_pages();
  } else {
    block = allocate_zeros(bytes);
  }
  if (bytes >= kLeastPopulated) advise(block.get(), block.get() + bytes, kPopulateWrite);
  return block;
}

}  // namespace rabbet::cpu
