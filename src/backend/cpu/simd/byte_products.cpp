#include "backend/cpu/integer/routines.h"
#include "backend/cpu/simd/vectors.h"

#if HWY_ARCH_X86
#include <cpuid.h>
#endif

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

constexpr hn::ScalableTag<int16_t> kS;
constexpr hn::Rebind<uint8_t, decltype(kS)> kB;
using S = hn::Vec<decltype(kS)>;
constexpr int64_t kPanel = 2 * kLanes;

enum class Form : uint8_t { pairs, pairs_less_zero, quads };
template <Form kForm>
constexpr int64_t kGroup = kForm == Form::quads ? 4 : 2;

// Each lane of `sum` gains the products of its two int16, or of its four bytes. Assembly keeps the
// sum in its register, and needs no compiler flag for the dot-product instructions.
template <bool kQuads>
HWY_INLINE void accumulate(I& sum, I a, I b) {
#if HWY_ARCH_ARM
  const int16x8_t x = vreinterpretq_s16_s32(a.raw), y = vreinterpretq_s16_s32(b.raw);
  sum += I(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
#elif HWY_TARGET == HWY_SSE4
  sum += I{_mm_madd_epi16(a.raw, b.raw)};
#else
  if constexpr (!kQuads) {
    decltype(sum.raw) product;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(product)
        : "v"(a.raw), "v"(b.raw));
  } else if constexpr (HWY_TARGET == HWY_AVX3) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
#endif
}

bool has_quads() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512vnni");
#elif HWY_TARGET == HWY_AVX2
  constexpr unsigned kAvxVnni = 1U << 4;
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & kAvxVnni) != 0;
#else
  return false;
#endif
}

// Half to even, for values below 2^31.
HWY_INLINE I nearest(F x) {
#if HWY_TARGET == HWY_AVX3
  return I{_mm512_cvtps_epi32(x.raw)};
#elif HWY_TARGET == HWY_AVX2
  return I{_mm256_cvtps_epi32(x.raw)};
#else
  return hn::NearestInt(x);
#endif
}

// Four-byte results. `sums` holds one vector in the columns' order, or a panel.
HWY_NOINLINE void finish_wide(const Requantize& finish, int64_t first, int32_t* sums, int vectors,
                              std::byte* to, int64_t columns) {
  if (finish.to == Requantize::To::reals) {
    for (int64_t i = 0; i < vectors * kLanes; i += kLanes) {
      const F real = hn::MulAdd(hn::ConvertTo(kF, hn::LoadU(kI, sums + i)),
                                load(finish.scale + first + i), load(finish.shift + first + i));
      hn::StoreU(hn::BitCast(kI, real), kI, sums + i);
    }
  }
  if (vectors == 2 && columns >= kPanel) {
    RABBET_UNROLL
    for (int64_t i = 0; i < kPanel; i += 4) std::memcpy(to + 4 * i, sums + lane_of(i, kPanel), 16);
    return;
  }
  for (int64_t i = 0; i < columns; ++i) {
    std::memcpy(to + 4 * i, sums + (vectors == 1 ? i : lane_of(i, kPanel)), 4);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void finish_tile(const Requantize& finish, int64_t first, I (&sums)[kRows][kVectors],
                            std::byte* const* c, int64_t shift, int64_t columns) {
  if (finish.to != Requantize::To::bytes) {
    int32_t spilled[kRows][kPanel];
    RABBET_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      hn::StoreU(sums[i / kVectors][i % kVectors], kI,
                 spilled[i / kVectors] + i % kVectors * kLanes);
    }
    for (int i = 0; i < kRows; ++i) {
      finish_wide(finish, first, spilled[i], kVectors, c[i] + shift, columns);
    }
    return;
  }
  const float* scale = finish.scale + first;
  const F high = splat(finish.high);
  S narrow[kRows];
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    RABBET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[i][v] = nearest(hn::Min(hn::ConvertTo(kF, sums[i][v]) * load(scale + v * kLanes), high));
    }
    if constexpr (kVectors == 2) {
      narrow[i] = hn::ReorderDemote2To(kS, sums[i][0], sums[i][1]);
    } else {
      narrow[i] = hn::ZeroExtendVector(kS, hn::DemoteTo(hn::Half<decltype(kS)>(), sums[i][0]));
    }
  }
  const S low = hn::Set(kS, finish.low), zero = hn::Set(kS, finish.zero);
  const auto flip = hn::Set(kB, finish.flip);
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const auto bytes = hn::Xor(hn::DemoteTo(kB, hn::Max(narrow[i], low) + zero), flip);
    auto* to = reinterpret_cast<uint8_t*>(c[i] + shift);
    if (kVectors == 2 && HWY_LIKELY(columns >= kPanel)) {
      hn::StoreU(bytes, kB, to);
    } else if (columns == kLanes) {
      constexpr hn::Half<decltype(kB)> kHalf;
      hn::StoreU(hn::LowerHalf(kHalf, bytes), kHalf, to);
    } else {
      store_first(bytes, kB, to, columns);
    }
  }
}

template <Form kForm>
HWY_INLINE I load_weights(const int8_t* b, const int16_t* zeros) {
  if constexpr (kForm == Form::quads) {
    return hn::BitCast(kI, hn::LoadU(hn::ScalableTag<int8_t>(), b));
  }
  const S wide = hn::PromoteTo(kS, hn::LoadU(hn::Rebind<int8_t, decltype(kS)>(), b));
  if constexpr (kForm == Form::pairs) return hn::BitCast(kI, wide);
  asm("" : "+r"(zeros));  // No register is free to keep them in.
  return hn::BitCast(kI, wide - hn::LoadU(kS, zeros));
}

// Steps `b` past the group's weights.
template <Form kForm, int kRows, int kVectors>
HWY_INLINE void multiply_group(I (&sums)[kRows][kVectors], const std::byte* (&a)[kRows],
                               int64_t offset, const int8_t*& b, const int16_t* zeros) {
  I weights[kVectors];
  RABBET_UNROLL
  for (int v = 0; v < kVectors; ++v, b += kLanes * kGroup<kForm>) {
    weights[v] =
        load_weights<kForm>(b, kForm == Form::pairs_less_zero ? zeros + v * kPanel : nullptr);
  }
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    int32_t group = 0;
    std::memcpy(&group, a[i] + offset, sizeof group);
    const I x = hn::Set(kI, group);
    RABBET_UNROLL
    for (int v = 0; v < kVectors; ++v) accumulate<kForm == Form::quads>(sums[i][v], x, weights[v]);
  }
}

// The tiles of kRows rows from `row` on, in one panel. Gives the first row that is left.
template <Form kForm, int kRows, int kVectors>
HWY_NOINLINE int64_t multiply_tiles(const ByteProduct& product, int64_t row, int64_t column) {
  const int64_t first = product.first + column;
  const int16_t* zeros = kForm == Form::pairs_less_zero ? product.b_zeros + 2 * first : nullptr;
  for (; row + kRows <= product.rows; row += kRows) {
    I sums[kRows][kVectors];
    const std::byte* a[kRows];
    RABBET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      I start = hn::LoadU(kI, product.finish.bias + first + v * kLanes);
      if constexpr (kForm == Form::quads) {
        start -= hn::Set(kI, product.a_zero) * hn::LoadU(kI, product.b_sums + first + v * kLanes);
      }
      RABBET_UNROLL
      for (int i = 0; i < kRows; ++i)
        sums[i][v] = start, a[i] = product.a[row + i] + product.a_shift;
    }
    const int8_t* b = product.b + column * product.depth * kGroup<kForm>;
    const int32_t* offset = product.offsets;
    const int32_t* const end = offset + product.depth;
    // With one row, the loop's own instructions would be a good part of the work.
    for (; kRows == 1 && end - offset > 4; offset += 4) {
      RABBET_UNROLL
      for (int i = 0; i < 4; ++i) multiply_group<kForm>(sums, a, offset[i], b, zeros);
    }
    do {
      multiply_group<kForm>(sums, a, *offset, b, zeros);
    } while (++offset != end);
    finish_tile(product.finish, first, sums, product.c + row,
                product.c_shift + column * product.finish.size(), product.columns - column);
  }
  return row;
}

template <Form kForm, int kVectors>
void multiply_panel(const ByteProduct& product, int64_t column) {
  int64_t row = 0;
  if (product.rows >= 6) row = multiply_tiles<kForm, 6, kVectors>(product, row, column);
  if (product.rows - row >= 2) row = multiply_tiles<kForm, 2, kVectors>(product, row, column);
  if (product.rows > row) multiply_tiles<kForm, 1, kVectors>(product, row, column);
}

template <Form kForm>
void multiply(const ByteProduct& product) {
  int64_t column = 0;
  for (; product.columns - column > kLanes; column += kPanel)
    multiply_panel<kForm, 2>(product, column);
  if (column < product.columns) multiply_panel<kForm, 1>(product, column);
}

void multiply_pairs(const ByteProduct& product) {
  (product.b_zeros ? multiply<Form::pairs_less_zero> : multiply<Form::pairs>)(product);
}

// Interleaving two taps leaves their channels in a panel's order.
template <int kRows>
HWY_INLINE void depthwise_tile(const ByteProduct& job, int64_t row) {
  const auto* b = reinterpret_cast<const int16_t*>(job.b);
  const int32_t* const end = job.offsets + 2 * job.depth;
  for (int64_t column = 0; column < job.columns; column += kPanel) {
    I sums[kRows][2];
    const std::byte* a[kRows];
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      a[i] = job.a[row + i] + 2 * column;
      sums[i][0] = hn::LoadU(kI, job.finish.bias + column);
      sums[i][1] = hn::LoadU(kI, job.finish.bias + column + kLanes);
    }
    const int32_t* offset = job.offsets;
    do {
      const I low = hn::BitCast(kI, hn::LoadU(kS, b));
      const I high = hn::BitCast(kI, hn::LoadU(kS, b + kPanel));
      b += 2 * kPanel;
      RABBET_UNROLL
      for (int i = 0; i < kRows; ++i) {
        S x = hn::LoadU(kS, reinterpret_cast<const int16_t*>(a[i] + offset[0]));
        S y = hn::LoadU(kS, reinterpret_cast<const int16_t*>(a[i] + offset[1]));
#if HWY_ARCH_X86
        asm("" : "+v"(x.raw), "+v"(y.raw));  // Or each would be loaded twice.
#endif
        accumulate<false>(sums[i][0], hn::BitCast(kI, hn::InterleaveLower(kS, x, y)), low);
        accumulate<false>(sums[i][1], hn::BitCast(kI, hn::InterleaveUpper(kS, x, y)), high);
      }
    } while ((offset += 2) != end);
    finish_tile(job.finish, column, sums, job.c + row, column * job.finish.size(),
                job.columns - column);
  }
}

void depthwise(const ByteProduct& job) {
  int64_t row = 0;
  for (; row + 4 <= job.rows; row += 4) depthwise_tile<4>(job, row);
  for (; row < job.rows; ++row) depthwise_tile<1>(job, row);
}

template <class T>
HWY_INLINE void recode_vector(T* to, const uint8_t* from, uint8_t flip, T zero) {
  constexpr hn::ScalableTag<T> kTo;
  constexpr hn::Rebind<uint8_t, decltype(kTo)> kFrom;
  const auto bytes = hn::Xor(hn::LoadU(kFrom, from), hn::Set(kFrom, flip));
  if constexpr (sizeof(T) == 1) {
    hn::StoreU(bytes, kTo, to);
  } else {
    hn::StoreU(hn::PromoteTo(kTo, bytes) - hn::Set(kTo, zero), kTo, to);
  }
}

// The last vector of a row overlaps the one before it.
template <class T>
HWY_INLINE void recode(Block to, Block from, int64_t rows, int64_t columns, uint8_t flip, T zero) {
  constexpr int64_t kEach = hn::MaxLanes(hn::ScalableTag<T>());
  if (columns == 1) from.step = 1;
  if (from.step == 1 && from.pitch == columns && to.pitch == columns * to.step) {
    columns *= rows;
    rows = 1;
  }
  for (; rows > 0; --rows, to.data += to.pitch, from.data += from.pitch) {
    const auto* in = reinterpret_cast<const uint8_t*>(from.data);
    auto* out = reinterpret_cast<T*>(to.data);
    if (from.step != 1 || columns < kEach) {
      for (int64_t i = 0; i < columns; ++i)
        out[i] = static_cast<T>((in[i * from.step] ^ flip) - zero);
      continue;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns - kEach; i += kEach) recode_vector(out + i, in + i, flip, zero);
    recode_vector(out + columns - kEach, in + columns - kEach, flip, zero);
  }
}

void widen(Block to, Block from, int64_t rows, int64_t columns, uint8_t flip, int16_t zero) {
  recode<int16_t>(to, from, rows, columns, flip, zero);
}
void flip(Block to, Block from, int64_t rows, int64_t columns, uint8_t flip) {
  recode<uint8_t>(to, from, rows, columns, flip, 0);
}

}  // namespace

const ByteRoutines kByteRoutines{
    kPanel, has_quads, multiply_pairs, multiply<Form::quads>, depthwise, widen, flip};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
