// Prints one core's float32 GFLOP/s in independent multiply-adds on its widest registers.
#include <stdio.h>
#include <time.h>

// Enough sums to hide the latency of every pipe, and few enough to stay in registers.
#if defined(__AVX512F__)
enum { kLanes = 16, kSums = 24 };
#elif defined(__AVX__)
enum { kLanes = 8, kSums = 12 };
#elif defined(__aarch64__)
enum { kLanes = 4, kSums = 24 };
#else
enum { kLanes = 4, kSums = 12 };
#endif
enum { kRounds = 1000000, kTrials = 300 };

typedef float Vector __attribute__((vector_size(kLanes * sizeof(float))));

static volatile Vector source, sink;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double trial(void) {
  Vector sums[kSums];
  const Vector a = source + 0.7F, b = source + 1.1F;
#pragma GCC unroll 24
  for (int i = 0; i < kSums; ++i) sums[i] = source;
  const double start = now();
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (int i = 0; i < kSums; ++i) sums[i] = sums[i] * a + b;
  }
#pragma GCC unroll 24
  for (int i = 0; i < kSums; ++i) sink = sums[i];
  return 2e-9 * kLanes * kSums * kRounds / (now() - start);
}

int main(void) {
  double best = 0;
  for (int i = 0; i < kTrials; ++i) {
    const double rate = trial();
    if (rate > best) best = rate;
  }
  printf("%f\n", best);
  return 0;
}
