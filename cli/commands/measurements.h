// What this process and one core of this machine can do, measured.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

namespace rabbet::cli {

template <class Work>
double milliseconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

// Sorted times of `runs` runs or, if that is 0, of as many as take a second and at least `least`.
std::vector<double> time_runs(size_t runs, size_t least, const std::function<void()>& work);
double quantile(const std::vector<double>& sorted, double share);

int64_t peak_rss_bytes();
// Float32 multiplications and additions in registers.
double peak_gflops();
// Bytes read plus bytes written by a copy in main memory.
double peak_gbytes();

}  // namespace rabbet::cli
