#include "base/file.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/budget.h"
#include "base/disk_file.h"
#include "base/poll.h"
#include "base/watch.h"

namespace rabbet {
namespace {

// A file of up to this size is not worth a descriptor.
constexpr size_t kSmallFile = size_t{256} << 10;
// Shapes and scalars are read for each new plan, so they stay.
constexpr size_t kSmallRange = size_t{4} << 10;
// A load or a run can be cancelled after so many bytes.
constexpr size_t kLongestRead = size_t{32} << 20;

const int kPageBits = std::countr_zero(static_cast<unsigned>(getpagesize()));

// A fork waits for this, so that its child finds each table of recalls whole.
ForkMutex& recalls_changing = *new ForkMutex;

uintptr_t page_at(const std::byte* address) {
  return reinterpret_cast<uintptr_t>(address) >> kPageBits;
}

void read_from(const DiskFile& disk, size_t offset, std::span<std::byte> to) {
  for (size_t done = 0; done < to.size(); done += kLongestRead) {
    if (done > 0) check_watch();
    disk.read(offset + done, to.subspan(done, std::min(kLongestRead, to.size() - done)));
  }
}

template <class Pages>
bool all_have(const Pages& pages, uint32_t flag) {
  return std::ranges::all_of(
      pages, [&](const auto& page) { return (page.load(std::memory_order_acquire) & flag) != 0; });
}

// Visits each longest stretch of pages whose state `fits`.
template <class Pages, class Fits, class Visit>
void for_stretches(const Pages& pages, const Fits& fits, const Visit& visit) {
  for (auto first = pages.begin(); first != pages.end();) {
    const auto end = std::find_if_not(first, pages.end(), fits);
    if (end != first) visit(Pages(first, end));
    first = std::find_if(end, pages.end(), fits);
  }
}

}  // namespace

File::File(std::shared_ptr<std::byte> memory, size_t size)
    : memory_(std::move(memory)), size_(size), pages_(new_pages()) {
  for (Page& page : pages_of(bytes())) page.store(kPresent, std::memory_order_relaxed);
}

File::File(std::unique_ptr<DiskFile> disk)
    : memory_(allocate_sparse(disk->size())),
      size_(disk->size()),
      disk_(std::move(disk)),
      pages_(new_pages()) {}

std::unique_ptr<File::Page[]> File::new_pages() const {
  return std::make_unique<Page[]>((size_ >> kPageBits) + 2);
}

File::~File() = default;

std::shared_ptr<const File> File::open(const std::string& path, bool copy) {
  auto disk = std::make_unique<DiskFile>(path);
  const size_t size = disk->size();
  if (!copy && size > kSmallFile && disk->watch()) return std::make_shared<File>(std::move(disk));
  const std::shared_ptr<std::byte> memory = allocate(size);
  read_from(*disk, 0, {memory.get(), size});
  return std::make_shared<File>(memory, size);
}

std::shared_ptr<const File> File::copy_of(Range bytes) {
  const std::shared_ptr<std::byte> memory = allocate(bytes.size());
  copy_bytes(memory.get(), bytes.data(), bytes.size());
  return std::make_shared<File>(memory, bytes.size());
}

std::span<File::Page> File::pages_of(Range range) const {
  if (range.empty()) return {};
  const uintptr_t first = page_at(range.data());
  return {pages_.get() + (first - page_at(memory_.get())), page_at(&range.back()) + 1 - first};
}

File::Range File::range_of(std::span<Page> pages) const {
  const auto start = [&](const Page* page) {
    const uintptr_t address = (page_at(memory_.get()) + (page - pages_.get())) << kPageBits;
    const auto origin = reinterpret_cast<uintptr_t>(memory_.get());
    return memory_.get() + (std::clamp(address, origin, origin + size_) - origin);
  };
  return {start(pages.data()), start(pages.data() + pages.size())};
}

File::Range File::fetch(Range range) const {
  const std::span pages = pages_of(range);
  if (all_have(pages, kKept)) return range;
  const auto lock = lock_watched(mutex_);
  const auto is_absent = [](const Page& page) { return (page & kPresent) == 0; };
  for_stretches(pages, is_absent, [&](std::span<Page> absent) {
    const Range missing = range_of(absent);
    const size_t offset = offset_of(missing);
    const std::span to(memory_.get() + offset, missing.size());
    disk_ ? read_from(*disk_, offset, to) : recall(recalls_of(missing), offset, to);
  });
  for (Page& page : pages) page |= kPresent | kKept;
  return range;
}

const std::byte* File::glance(Range range, std::byte* spare) const {
  const std::span pages = pages_of(range);
  if (all_have(pages, kKept)) return range.data();
  if (is_copy() || glanced_bytes_ < kMostGlanced) {
    glanced_bytes_ += pages.size() << kPageBits;
    return fetch(range).data();
  }
  disk_->read(offset_of(range), {spare, range.size()});
  return spare;
}

std::shared_ptr<const std::byte> File::read(Range range) const {
  const std::span pages = pages_of(range);
  if (range.size() <= kSmallRange || all_have(pages, kKept)) return {memory_, fetch(range).data()};

  if (const auto lock = lock_watched(mutex_); all_have(pages, kPresent)) {
    for (Page& page : pages) ++page;
    return {range.data(), [pages, memory = memory_, all = pages_](const std::byte* /*first*/) {
              for (Page& page : pages) --page;
            }};
  }
  const std::shared_ptr<std::byte> block = allocate_charged(range.size());
  if (disk_) {
    read_from(*disk_, offset_of(range), {block.get(), range.size()});
    return block;
  }
  auto lock = lock_watched(mutex_);
  const auto is_present = [](const Page& page) { return (page & kPresent) != 0; };
  for_stretches(pages, is_present, [&](std::span<Page> present) {
    const Range found = range_of(present);
    const std::byte* first = std::max(found.data(), range.data());
    std::copy(first, std::min(&found.back(), &range.back()) + 1,
              block.get() + (first - range.data()));
  });
  const Recalls recalls = recalls_of(range);
  lock.unlock();
  recall(recalls, offset_of(range), {block.get(), range.size()});
  return block;
}

File::Recalls File::recalls_of(Range range) const {
  const size_t first = offset_of(range);
  auto begin = recalls_.lower_bound({first, 0});
  if (begin != recalls_.begin() && std::prev(begin)->first.second > first) --begin;
  return {begin, recalls_.lower_bound({first + range.size(), 0})};
}

void File::recall(const Recalls& recalls, size_t offset, std::span<std::byte> to) {
  const Budget::Scope uncounted(nullptr);
  for (const auto& [range, write] : recalls) {
    check_watch();
    const auto [start, end] = range;
    const std::shared_ptr<std::byte> whole = allocate_charged(end - start);
    write(whole.get());
    const size_t first = std::max(start, offset);
    std::memcpy(&to[first - offset], whole.get() + (first - start),
                std::min(end, offset + to.size()) - first);
  }
}

void File::hand_over(Range range, Recall recall) const {
  if (!is_copy() || range.size() <= kSmallRange) return;
  size_t first = offset_of(range), end = first + range.size();
  Recalls older;  // Their weights are freed outside the lock.
  const auto lock = lock_watched(mutex_);
  older = recalls_of(range);
  if (!older.empty() && (older.begin()->first.first < first || older.rbegin()->first.second > end))
    return;
  const std::lock_guard whole(recalls_changing);
  const auto at = recalls_.insert_or_assign({first, end}, std::move(recall)).first;
  for (const auto& [covered, write] : older) {
    if (covered != at->first) recalls_.erase(covered);
  }

  // A page may also lie across two slices of one weight.
  if (at != recalls_.begin() && std::prev(at)->first.second == first)
    first = std::prev(at)->first.first;
  if (std::next(at) != recalls_.end() && std::next(at)->first.first == end)
    end = std::next(at)->first.second;
  const auto is_idle = [&](Page& page) {
    const Range bytes = range_of({&page, 1});
    return page == kPresent && offset_of(bytes) >= first && offset_of(bytes) + bytes.size() <= end;
  };
  for_stretches(pages_of(range), is_idle, [&](std::span<Page> idle) {
    for (Page& page : idle) page = 0;
    std::byte* start = memory_.get() + offset_of(range_of(idle));
    discard_pages(start, start + range_of(idle).size());
  });
}

int64_t File::idle_bytes() const {
  const auto is_idle = [](const Page& page) { return page == kPresent; };
  return is_copy() ? std::ranges::count_if(pages_of(bytes()), is_idle) << kPageBits : 0;
}

}  // namespace rabbet
