// What this process and one core of this machine can do, measured.
#pragma once

#include <chrono>
#include <cstdint>

namespace rabbet::cli {

template <class Work>
double milliseconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

int64_t peak_rss_bytes();
// Float32 multiplications and additions in registers.
double peak_gflops();
// Bytes read plus bytes written by a copy in main memory.
double peak_gbytes();

}  // namespace rabbet::cli
