// What the backends that run on the host have in common.
#pragma once

#include "backend/backend.h"
#include "base/error.h"
#include "base/memory.h"

namespace rabbet {

// One block, its own or the caller's.
class HostWorkspace : public Workspace {
 public:
  // The size of a caller's block that holds `bytes` wherever it starts.
  static size_t padded(int64_t bytes) { return bytes > 0 ? bytes + kAlignment - 1 : 0; }

  explicit HostWorkspace(LentBlock lent) : borrowed_(lent) {}

  // At least so many aligned bytes, which may hold anything. Huge pages can slow a first run, so
  // they are for plans that run many times.
  std::byte* memory(int64_t bytes, bool runs_often = false) {
    if (borrowed_) return borrowed_memory(bytes);
    if (capacity_ < bytes) {
      own_.reset();
      capacity_ = 0;
      own_ = allocate(bytes);
      capacity_ = bytes;
      if (runs_often) prefer_huge_pages(own_.get(), bytes);
    }
    return own_.get();
  }

 private:
  std::byte* borrowed_memory(int64_t bytes) const {
    if (bytes == 0) return nullptr;
    std::byte* start = aligned_up(borrowed_->data());
    if (start - borrowed_->data() + bytes > std::ssize(*borrowed_)) {
      fail(Error::Kind::limit, "the arena is too small: expected {} bytes or more, found {}",
           padded(bytes), borrowed_->size());
    }
    return start;
  }

  LentBlock borrowed_;
  std::shared_ptr<std::byte> own_;
  int64_t capacity_ = 0;
};

class HostBackend : public Backend {
 public:
  Tensor allocate(const Type& type) final { return {type.dtype, type.shape}; }
  bool reaches(const Tensor& tensor) const final { return !tensor.device(); }
  bool has_own_memory() const final { return false; }
};

}  // namespace rabbet
