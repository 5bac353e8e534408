#include "commands/measurements.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "io/read.h"

namespace rabbet::cli {
namespace {

// Enough independent chains of sums to hide the latency, and few enough to stay in registers.
#ifdef __aarch64__
constexpr int kChains = 24;
#else
constexpr int kChains = 12;
#endif
constexpr int kRounds = 200'000;
// A peak is the best of some tries, since other work can only slow one down.
constexpr int kArithmeticTries = 20, kCopyTries = 3;

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

// Returns the operations done.
template <class Vector>
[[gnu::always_inline]] inline double multiply_add() {
  constexpr int kLanes = sizeof(Vector) / sizeof(float);
  volatile float opaque = 1e-9F;
  Vector sums[kChains];
  for (Vector& sum : sums) sum = Vector{} + opaque;
  const Vector factor = sums[0];
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (Vector& sum : sums) sum += sum * factor;  // Arm's instruction adds to its result.
  }
  for (const Vector& sum : sums) opaque = sum[0] + sum[kLanes - 1];
  return 2.0 * kLanes * kChains * kRounds;
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] double multiply_add_avx512() { return multiply_add<Floats16>(); }
[[gnu::target("avx2,fma")]] double multiply_add_avx2() { return multiply_add<Floats8>(); }
#endif

double widest_multiply_add() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return multiply_add_avx512();
  if (__builtin_cpu_supports("avx2")) return multiply_add_avx2();
#endif
  return multiply_add<Floats4>();
}

// The best rate, in billions a second, of work that returns its own amount.
template <class Work>
double best_rate(int tries, Work work) {
  double best = 0, amount = 0;
  while (tries-- > 0) {
    const double time = milliseconds([&] { amount = work(); });
    best = std::max(best, amount / time / 1e6);
  }
  return best;
}

}  // namespace

std::vector<double> time_runs(size_t runs, size_t least, const std::function<void()>& work) {
  constexpr double kSecond = 1000;
  std::vector<double> times;
  double total = 0;
  while (runs ? times.size() < runs : times.size() < least || total < kSecond) {
    total += times.emplace_back(milliseconds(std::cref(work)));
  }
  std::sort(times.begin(), times.end());
  return times;
}

double quantile(const std::vector<double>& sorted, double share) {
  const double at = share * (sorted.size() - 1);
  return std::lerp(sorted[std::floor(at)], sorted[std::ceil(at)], at - std::floor(at));
}

int64_t peak_rss_bytes() {
  constexpr std::string_view kKey = "VmHWM:";
  const std::string status = read_file("/proc/self/status");
  return 1024 * std::stoll(status.substr(status.find(kKey)).substr(kKey.size()));
}

double peak_gflops() { return best_rate(kArithmeticTries, widest_multiply_add); }

double peak_gbytes() {
  constexpr size_t kHalf = size_t{32} << 20;  // Large, to get past the caches.
  std::vector<char> memory(2 * kHalf, 1);
  char* volatile opaque = memory.data();
  return best_rate(kCopyTries, [&] {
    std::memcpy(opaque, opaque + kHalf, kHalf);
    return 2.0 * kHalf;
  });
}

}  // namespace rabbet::cli
