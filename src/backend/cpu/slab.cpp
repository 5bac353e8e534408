#include "backend/cpu/slab.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/shape.h"

namespace rabbet::cpu {
namespace {

constexpr int64_t kHugePage = 2 << 20;
// A plan for a new shape packs next to nothing, and should not clear a huge page for it.
constexpr int64_t kLeastHead = 64 << 10;
constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older headers lack.

// On the pages that start within the range. A kernel that refuses the advice is only slower.
void advise(std::byte* first, std::byte* end, int advice) {
  first = aligned_up(first, getpagesize());
  if (first < end) madvise(first, end - first, advice);
}

}  // namespace

Slab::~Slab() { advise(next_, end_, MADV_DONTNEED); }

// What is left over from whole huge pages comes first, so that the last one is filled.
void Slab::reserve() {
  const int64_t huge = (expected_ - kLeastHead) / kHugePage * kHugePage;
  memory_ = allocate(expected_ + kHugePage);
  std::byte* boundary = aligned_up(memory_.get() + expected_ - huge, kHugePage);
  next_ = boundary - (expected_ - huge) / kAlignment * kAlignment;
  end_ = boundary + huge;
  advise(boundary, end_, MADV_HUGEPAGE);
}

std::shared_ptr<std::byte> Slab::take(int64_t bytes) {
  if (!memory_ && expected_ >= kHugePage + kLeastHead) reserve();
  std::shared_ptr<std::byte> block;
  if (memory_ && bytes <= end_ - next_) {
    block = {memory_, next_};
    next_ += round_up(bytes, kAlignment);
  } else {
    block = allocate(bytes);
  }
  if (bytes >= 8 << 10) advise(block.get(), block.get() + bytes, kPopulateWrite);
  return block;
}

}  // namespace rabbet::cpu
