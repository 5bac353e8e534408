#include "backend/cpu/isa.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"

namespace rabbet::cpu {
namespace {

constexpr std::array<std::string_view, 4> kNames{"sse4", "avx2", "avx512", "neon"};

bool usable([[maybe_unused]] Isa set) {
#ifdef RABBET_HAS_SSE4
  if (set == Isa::sse4) return __builtin_cpu_supports("sse4.2");
#endif
#ifdef RABBET_HAS_AVX2
  if (set == Isa::avx2)
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi2");
#endif
#ifdef RABBET_HAS_AVX512
  if (set == Isa::avx512)
    return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq");
#endif
#ifdef RABBET_HAS_NEON
  if (set == Isa::neon) return true;
#endif
  return false;
}

Isa choose() {
  const char* cap = std::getenv("RABBET_CPU_ISA");
  const auto* highest =
      cap == nullptr || *cap == 0 ? &kNames.back() : std::find(kNames.begin(), kNames.end(), cap);
  if (highest == kNames.end()) {
    fail(Error::Kind::argument, "RABBET_CPU_ISA: expected sse4, avx2, avx512 or neon, found '{}'",
         cap);
  }
  for (auto set = highest - kNames.begin(); set >= 0; --set) {
    if (usable(static_cast<Isa>(set))) return static_cast<Isa>(set);
  }
  fail(Error::Kind::device,
       "this build has no CPU kernels that the processor and RABBET_CPU_ISA allow");
}

}  // namespace

Isa isa() {
  static const Isa chosen = choose();
  return chosen;
}

std::string_view isa_name() { return kNames[static_cast<size_t>(isa())]; }

int64_t cache_bytes() {
  // Arm systems do not report it.
  static const int64_t bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return bytes;
}

}  // namespace rabbet::cpu
