#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <span>
#include <string>

namespace rabbet {

// A regular file as it was when it was opened. It may be renamed, replaced or deleted since; once
// it has been written to, reading fails. Safe from many threads.
class DiskFile {
 public:
  explicit DiskFile(const std::string& path);
  ~DiskFile();
  DiskFile(const DiskFile&) = delete;
  DiskFile& operator=(const DiskFile&) = delete;

  size_t size() const { return opened_.st_size; }
  void read(size_t offset, std::span<std::byte> to) const;

  // Prepares for reads long after opening. False if a later write might leave no trace.
  bool watch();

 private:
  bool is_unchanged(int descriptor) const;
  bool has_moved() const;

  std::string path_;
  int descriptor_;  // Negative if there were too many to keep: each read then opens the path.
  struct stat opened_{};
};

}  // namespace rabbet
