// The instructions of AMX.
#pragma once

#include "backend/cpu/simd/vectors.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA::amx {

constexpr int64_t kSide = 16, kBytes = 64;  // Of a tile, and of one of its rows.

struct alignas(64) Configuration {
  uint8_t palette = 1, reserved[15] = {};
  uint16_t bytes[16] = {kBytes, kBytes, kBytes, kBytes, kBytes, kBytes, kBytes, kBytes};
  uint8_t rows[16] = {kSide, kSide, kSide, kSide, kSide, kSide, kSide, kSide};
};

// Assembly needs no compiler flag, and unlike GCC's intrinsics it says that it touches memory.
HWY_INLINE void configure(const Configuration& shapes) {
  asm volatile("ldtilecfg %0" : : "m"(shapes));
}
HWY_INLINE void release() { asm volatile("tilerelease"); }
template <int kTile>
HWY_INLINE void clear() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}
template <int kTile>
HWY_INLINE void load(const void* from, int64_t pitch) {
  asm volatile("tileloadd (%0,%1), %%tmm%c2" : : "r"(from), "r"(pitch), "i"(kTile) : "memory");
}
template <int kTile>
HWY_INLINE void store(void* to, int64_t pitch) {
  asm volatile("tilestored %%tmm%c2, (%0,%1)" : : "r"(to), "r"(pitch), "i"(kTile) : "memory");
}
// Unsigned bytes of A by signed ones of B.
template <int kSums, int kA, int kB>
HWY_INLINE void accumulate() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
}
template <int kSums, int kA, int kB>
HWY_INLINE void accumulate_signed() {
  asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
}
template <int kSums, int kA, int kB>
HWY_INLINE void accumulate_bf16() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
}

}  // namespace rabbet::cpu::RABBET_ISA::amx
HWY_AFTER_NAMESPACE();
#endif
