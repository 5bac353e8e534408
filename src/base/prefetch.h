#pragma once

#include <cstddef>
#include <span>

namespace rabbet {

// Lines that are asked for together come about ten times as fast as those that are met one by one.
// It reads them, since a processor drops most of so many prefetch instructions.
inline void prefetch(const void* start, size_t bytes) {
  constexpr size_t kLineBytes = 64;
  for (size_t at = 0; at < bytes; at += kLineBytes)
    (void)static_cast<const volatile char*>(start)[at];
}

template <class T>
void prefetch(std::span<T> items) {
  prefetch(items.data(), items.size_bytes());
}

}  // namespace rabbet
