#pragma once

#include <atomic>

#include "base/error.h"

namespace rabbet {

// Holds a sequence or a generation for one call.
class SoleUse {
 public:
  SoleUse(std::atomic_flag& busy, std::string_view what) : busy_(busy) {
    if (busy.test_and_set(std::memory_order_acquire)) {
      fail(Error::Kind::argument, "the {} is already in use: give each thread its own", what);
    }
  }
  SoleUse(const SoleUse&) = delete;
  SoleUse& operator=(const SoleUse&) = delete;
  ~SoleUse() { busy_.clear(std::memory_order_release); }

 private:
  std::atomic_flag& busy_;
};

}  // namespace rabbet
