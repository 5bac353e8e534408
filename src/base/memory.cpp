#include "base/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <system_error>

#include "base/error.h"

namespace rabbet {
namespace {

// Blocks from here on are mapped, since the heap may keep what is freed.
constexpr size_t kLargeBlock = size_t{128} << 10;

// AddressSanitizer sees the ends only of exact blocks from the heap.
#ifdef RABBET_ADDRESS_SANITIZER
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

std::shared_ptr<std::byte> own_mapping(void* address, size_t bytes) {
  return {static_cast<std::byte*>(address), [bytes](std::byte* start) { munmap(start, bytes); }};
}

[[noreturn]] void fail_on(const std::string& path) {
  const int cause = errno;
  fail(cause == ENOMEM ? Error::Kind::limit : Error::Kind::file, "cannot read '{}': {}", path,
       std::generic_category().message(cause));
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
  if (bytes < kLargeBlock || kSanitized) return allocate_on_heap(bytes);
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED)
    fail(Error::Kind::limit, "out of memory: cannot allocate {} bytes", bytes);
  return own_mapping(address, bytes);
}

std::shared_ptr<const File> File::open(const std::string& path, bool copy) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_on(path);
  const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor,
                                                                [](const int* d) { close(*d); });
  struct stat status{};
  if (fstat(descriptor, &status) != 0) fail_on(path);
  if (!S_ISREG(status.st_mode)) {
    fail(Error::Kind::file, "cannot read '{}': expected a file, found a {}", path,
         S_ISDIR(status.st_mode) ? "folder" : "pipe or device");
  }
  auto file = std::make_shared<File>();
  file->size_ = status.st_size;
  if (file->size_ == 0) return file;
  void* address = mmap(nullptr, file->size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) fail_on(path);
  file->data_ = own_mapping(address, file->size_);
  file->mapped_ = true;
  return copy ? copy_of(file->bytes()) : file;
}

std::shared_ptr<const File> File::copy_of(std::span<const std::byte> bytes) {
  auto file = std::make_shared<File>();
  file->data_ = allocate(bytes.size());
  file->size_ = bytes.size();
  std::copy(bytes.begin(), bytes.end(), file->data_.get());
  return file;
}

void File::release(std::span<const std::byte> range) const {
  if (!mapped_) return;
  // The kernel maps up to 64 KiB around a touched page, so the neighbours before it go too.
  constexpr size_t kAround = size_t{64} << 10;
  const size_t offset = range.data() - data_.get();
  const size_t first = (offset - std::min(offset, kAround)) / kAround * kAround;
  madvise(data_.get() + first, offset + range.size() - first, MADV_DONTNEED);
}

}  // namespace rabbet
