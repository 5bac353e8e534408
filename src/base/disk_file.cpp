#include "base/disk_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <system_error>
#include <thread>
#include <utility>

#include "base/error.h"

namespace rabbet {
namespace {

using namespace std::chrono_literals;

// Writes this close together may get one time stamp: a tick of the kernel's coarse clock, or what a
// file system without fractions of seconds rounds to.
constexpr auto kTick = 10ms;
constexpr auto kCoarseTick = 2s;

[[noreturn]] void fail_on(const std::string& path) {
  const int cause = errno;
  fail(cause == ENOMEM ? Error::Kind::limit : Error::Kind::file, "cannot read '{}': {}", path,
       std::generic_category().message(cause));
}

struct Descriptor {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  static int open(const std::string& path) {
    const int number = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (number < 0) fail_on(path);
    return number;
  }
  ~Descriptor() {
    if (number >= 0) close(number);
  }
  int number;
};

std::chrono::nanoseconds since_epoch(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

bool operator==(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

bool is_same_file(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

// Stores through a shared mapping stamp a file only now and then. The kernel refuses a read lease
// on a file that is open for writing. Should a writer come while we hold it, we get a signal that
// is ignored by default.
bool has_writer(int descriptor) {
  fcntl(descriptor, F_SETSIG, SIGURG);
  if (fcntl(descriptor, F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN;
  fcntl(descriptor, F_SETLEASE, F_UNLCK);
  return false;
}

// There is nothing to write back there, so stores through a mapping may never stamp a file.
bool lies_in_memory(int descriptor) {
  struct statfs system{};
  if (fstatfs(descriptor, &system) != 0) return true;
  const auto type = static_cast<uint32_t>(system.f_type);
  return type == TMPFS_MAGIC || type == RAMFS_MAGIC || type == HUGETLBFS_MAGIC;
}

// A model may have a file for each tensor. The lowest free number is always the next descriptor.
bool is_scarce(int descriptor) {
  rlimit most{};
  return getrlimit(RLIMIT_NOFILE, &most) == 0 &&
         static_cast<rlim_t>(descriptor) > most.rlim_cur / 2;
}

}  // namespace

DiskFile::DiskFile(const std::string& path) {
  Descriptor descriptor{Descriptor::open(path)};
  if (fstat(descriptor.number, &opened_) != 0) fail_on(path);
  if (!S_ISREG(opened_.st_mode)) {
    fail(Error::Kind::file, "cannot read '{}': expected a file, found a {}", path,
         S_ISDIR(opened_.st_mode) ? "folder" : "pipe or device");
  }
  std::error_code ignored;
  path_ = std::filesystem::absolute(path, ignored);
  descriptor_ = std::exchange(descriptor.number, -1);
}

DiskFile::~DiskFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool DiskFile::watch() {
  const auto age =
      std::chrono::system_clock::now().time_since_epoch() - since_epoch(opened_.st_ctim);
  const bool in_last_stamp = opened_.st_ctim.tv_nsec == 0 && age < kCoarseTick + kTick;
  if (in_last_stamp || has_writer(descriptor_) || lies_in_memory(descriptor_)) return false;
  if (abs(age) < kTick) std::this_thread::sleep_for(kTick - age);
  if (is_scarce(descriptor_)) close(std::exchange(descriptor_, -1));
  return true;
}

// A write stamps the file before it changes a byte, so the check comes last.
void DiskFile::read(size_t offset, std::span<std::byte> to) const {
  const Descriptor reopened{descriptor_ < 0 ? Descriptor::open(path_) : -1};
  const int descriptor = descriptor_ < 0 ? reopened.number : descriptor_;
  while (!to.empty()) {
    const ssize_t got = pread(descriptor, to.data(), to.size(), static_cast<off_t>(offset));
    if (got == 0) break;
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_on(path_);
    to = to.subspan(got);
    offset += got;
  }
  if (to.empty() && is_unchanged(descriptor)) return;
  fail(Error::Kind::file,
       "'{}' has changed since the model was loaded; load it again, or with the option 'copy_file'",
       path_);
}

// A writer can set the time of modification back, but not that of the last change of status. That
// one also moves for reasons that leave the bytes alone.
bool DiskFile::is_unchanged(int descriptor) const {
  struct stat now{};
  if (fstat(descriptor, &now) != 0) fail_on(path_);
  if (!is_same_file(now, opened_) || now.st_size != opened_.st_size ||
      now.st_mtim != opened_.st_mtim)
    return false;
  return now.st_ctim == opened_.st_ctim || now.st_nlink != opened_.st_nlink ||
         now.st_mode != opened_.st_mode || now.st_uid != opened_.st_uid ||
         now.st_gid != opened_.st_gid || has_moved();
}

bool DiskFile::has_moved() const {
  struct stat there{};
  return stat(path_.c_str(), &there) != 0 || !is_same_file(there, opened_);
}

}  // namespace rabbet
