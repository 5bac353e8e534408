#pragma once

#include <atomic>
#include <functional>
#include <map>

#include "base/fork_mutex.h"
#include "base/memory.h"

namespace rabbet {

class DiskFile;

// The bytes of a model or of its weights, as they were when it was opened. Each has an address, but
// few need be in memory: the others are read from the disk, or in a copy recalled from the weights
// that were packed from them. Nothing is mapped, since a mapping changes with its file and ends the
// process once that is cut short. Safe from many threads.
class File {
 public:
  using Range = std::span<const std::byte>;

  // With `copy`, all is read at once, and the file may change.
  static std::shared_ptr<const File> open(const std::string& path, bool copy = false);
  static std::shared_ptr<const File> copy_of(Range bytes);
  // A copy, in memory that is now its own.
  File(std::shared_ptr<std::byte> memory, size_t size);
  explicit File(std::unique_ptr<DiskFile> disk);
  ~File();

  bool is_copy() const { return !disk_; }
  // Only what has been fetched may be read here.
  Range bytes() const { return {memory_.get(), size_}; }
  // Brings a range to its address, for good, and gives it back.
  Range fetch(Range range) const;
  // The same for the first bytes that are asked for. Later ranges are read to `spare`.
  static constexpr size_t kMostGlanced = size_t{2} << 20;
  const std::byte* glance(Range range, std::byte* spare) const;
  // Enough to know its format by.
  Range head() const { return fetch(bytes().first(std::min<size_t>(size_, 512))); }
  // The bytes of a range, perhaps elsewhere, for as long as the result lives.
  std::shared_ptr<const std::byte> read(Range range) const;

  // Lets a copy drop a range, since `recall` can write those bytes again.
  using Recall = std::function<void(std::byte* to)>;
  void hand_over(Range range, Recall recall) const;
  // What a copy holds that nothing reads at present.
  int64_t idle_bytes() const;

 private:
  // A page's flags, and below them the number of those who read it in place.
  using Page = std::atomic<uint32_t>;
  static constexpr uint32_t kPresent = 1U << 31, kKept = 1U << 30;
  // By first and end offsets. No two overlap, so they keep no more alive than one for each byte.
  using Recalls = std::map<std::pair<size_t, size_t>, Recall>;

  std::unique_ptr<Page[]> new_pages() const;
  std::span<Page> pages_of(Range range) const;
  Range range_of(std::span<Page> pages) const;
  size_t offset_of(Range range) const { return range.data() - memory_.get(); }
  Recalls recalls_of(Range range) const;
  static void recall(const Recalls& recalls, size_t offset, std::span<std::byte> to);

  std::shared_ptr<std::byte> memory_;
  size_t size_;
  std::unique_ptr<DiskFile> disk_;
  std::shared_ptr<Page[]> pages_;

  mutable std::atomic<size_t> glanced_bytes_ = 0;
  mutable ForkMutex mutex_{ForkMutex::Fork::passes};
  mutable Recalls recalls_;
};

}  // namespace rabbet
