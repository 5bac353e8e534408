// Reading memory that is in no cache.
#pragma once

#include <cstddef>

#include "backend/cpu/isa.h"

namespace rabbet::cpu {

constexpr int64_t kLineBytes = 64;

// Asks for every line of a stream, in order: lines that are skipped or taken out of order confuse
// the processor's own fetching, and can halve the rate.
struct InOrder {
  [[gnu::always_inline]] void reach(const void* end) {
    for (; next < static_cast<const std::byte*>(end); next += kLineBytes)
      __builtin_prefetch(next + ahead);
  }

  const std::byte* next;
  int64_t ahead = stream_ahead_bytes();
};

}  // namespace rabbet::cpu
