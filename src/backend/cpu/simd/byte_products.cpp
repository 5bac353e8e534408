#include "backend/cpu/simd/byte_products.h"

#include "backend/cpu/simd/byte_amx.h"
#include "backend/cpu/simd/byte_finish.h"
#include "backend/cpu/simd/byte_neon.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// What a lane multiplies, and how.
using LaneForm = unsigned;
constexpr LaneForm kOfPairs = 0, kOfQuads = 1;
constexpr LaneForm kLessZero = 2;  // The weights have zero points.
constexpr LaneForm kByDots = 4;    // One instruction multiplies and adds.
constexpr LaneForm kInTwos = 8;    // Of quads: a group is two of them.
constexpr LaneForm kPairsByDots = HWY_TARGET == HWY_AVX3 ? kByDots : 0;

template <LaneForm kForm>
constexpr bool kQuads = (kForm & kOfQuads) != 0;
template <LaneForm kForm>
constexpr int64_t kGroup = (kForm & kInTwos) != 0 ? 8
                           : kQuads<kForm>        ? 4
                                                  : 2;

// After a loop. GCC would carry each sum through it twice, once for each type that it is read as.
template <int kRows, int kVectors>
HWY_INLINE void settle([[maybe_unused]] I (&sums)[kRows][kVectors]) {
#if HWY_ARCH_X86
  RABBET_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i)
    asm volatile("" : "+v"(sums[i / kVectors][i % kVectors].raw));
#endif
}

// sum_tile: adds the products of the whole depth. `b` is where each panel starts.
#if HWY_ARCH_ARM
template <LaneForm kForm, int kPanels, int kRows, int kVectors>
HWY_INLINE void sum_tile(I (&sums)[kPanels][kRows][kVectors], const std::byte* (&a)[kRows],
                         const int8_t* (&b)[kPanels], const int16_t* zeros,
                         const ByteProduct& product) {
  constexpr int kWidth = kPanels * kVectors;
  I rows[kRows][kWidth];
  RABBET_UNROLL
  for (int n = 0; n < kRows * kWidth; ++n)
    rows[n / kWidth][n % kWidth] = sums[n % kWidth / kVectors][n / kWidth][n % kVectors];
  if constexpr ((kForm & kInTwos) != 0) {
    sum_octets(rows, a, b, product);
  } else if constexpr (kQuads<kForm>) {
    sum_quads(rows, a, b, product);
  } else {
    sum_pairs(rows, a, b[0], zeros, product);
  }
  RABBET_UNROLL
  for (int n = 0; n < kRows * kWidth; ++n)
    sums[n % kWidth / kVectors][n / kWidth][n % kVectors] = rows[n / kWidth][n % kWidth];
}
#else
HWY_INLINE I load_group(const std::byte* from) {
  int32_t group = 0;
  std::memcpy(&group, from, sizeof group);
  return hn::Set(kI, group);
}

// Each lane of `sum` gains the products of its two int16, or of its four bytes. Assembly keeps the
// sum in its register, and needs no compiler flag for the dot products.
template <LaneForm kForm>
HWY_INLINE void add_group(I& sum, I a, I b) {
#if HWY_TARGET == HWY_SSE4
  sum += I{kQuads<kForm> ? _mm_madd_epi16(_mm_maddubs_epi16(a.raw, b.raw), _mm_set1_epi16(1))
                         : _mm_madd_epi16(a.raw, b.raw)};
#else
  [[maybe_unused]] decltype(sum.raw) product;
  if constexpr (kForm == kOfQuads) {
    // No register is free for the ones.
    HWY_ALIGN static constexpr auto kOnes = decltype(sum.raw){} + 0x0001000100010001;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(product)
                 : "v"(a.raw), "v"(b.raw), "m"(kOnes));
  } else if constexpr ((kForm & kByDots) == 0) {
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(product)
                 : "v"(a.raw), "v"(b.raw));
  } else if constexpr (!kQuads<kForm>) {
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else if constexpr (HWY_TARGET == HWY_AVX3) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
#endif
}

template <LaneForm kForm>
HWY_INLINE I load_weights(const int8_t* b, const int16_t* zeros) {
  if constexpr (kQuads<kForm>) return hn::BitCast(kI, hn::LoadU(hn::ScalableTag<int8_t>(), b));
  const S wide = hn::PromoteTo(kS, hn::LoadU(hn::Rebind<int8_t, decltype(kS)>(), b));
  if constexpr ((kForm & kLessZero) == 0) return hn::BitCast(kI, wide);
  asm("" : "+r"(zeros));  // No register is free to keep them in.
  return hn::BitCast(kI, wide - hn::LoadU(kS, zeros));
}

// Steps each panel's `b` past the group's weights.
template <LaneForm kForm, int kPanels, int kRows, int kVectors>
HWY_INLINE void multiply_group(I (&sums)[kPanels][kRows][kVectors], const std::byte* (&a)[kRows],
                               int64_t offset, const int8_t* (&b)[kPanels], const int16_t* zeros) {
  I weights[kPanels * kVectors];
  RABBET_UNROLL
  for (int v = 0; v < kPanels * kVectors; ++v) {
    weights[v] = load_weights<kForm>(b[v / kVectors],
                                     (kForm & kLessZero) != 0 ? zeros + v * kBytePanel : nullptr);
    b[v / kVectors] += kLanes * kGroup<kForm>;
  }
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const auto x = load_group(a[i] + offset);
    RABBET_UNROLL
    for (int v = 0; v < kPanels * kVectors; ++v)
      add_group<kForm>(sums[v / kVectors][i][v % kVectors], x, weights[v]);
  }
}

template <LaneForm kForm, int kPanels, int kRows, int kVectors>
HWY_INLINE void sum_tile(I (&sums)[kPanels][kRows][kVectors], const std::byte* (&a)[kRows],
                         const int8_t* (&b)[kPanels], const int16_t* zeros,
                         const ByteProduct& product) {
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
}
#endif

// The tiles of kRows rows from `row` on, in kPanels panels. Gives the first row that is left.
template <LaneForm kForm, int kPanels, int kRows, int kVectors>
HWY_NOINLINE int64_t multiply_tiles(const ByteProduct& product, int64_t row, int64_t column) {
  const int64_t first = product.first + column;
  const int16_t* zeros = (kForm & kLessZero) != 0 ? product.b_zeros + 2 * first : nullptr;
  for (; row + kRows <= product.rows; row += kRows) {
    I sums[kPanels][kRows][kVectors];
    const std::byte* a[kRows];
    const int8_t* b[kPanels];
    RABBET_UNROLL
    for (int v = 0; v < kPanels * kVectors; ++v) {
      const int p = v / kVectors;
      b[p] = product.b + (column + p * kBytePanel) * product.depth * kGroup<kForm>;
      const I start = initial_sums<kQuads<kForm>>(product, first + v * kLanes);
      RABBET_UNROLL
      for (int i = 0; i < kRows; ++i) {
        sums[p][i][v % kVectors] = start;
        a[i] = product.a[row + i] + product.a_shift;
      }
    }
    sum_tile<kForm>(sums, a, b, zeros, product);
    RABBET_UNROLL
    for (auto& panel : sums) settle(panel);
    RABBET_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      const int64_t at = column + p * kBytePanel;
      finish_tile(product.finish, product.first + at, sums[p], product.c + row,
                  product.c_shift + at * product.finish.size(), product.columns - at);
    }
  }
  return row;
}

template <LaneForm kForm, int kPanels, int kVectors>
void multiply_panels(const ByteProduct& product, int64_t column) {
  int64_t row = 0;
  // Six sums would leave the multipliers waiting for their own results.
  if constexpr (kVectors == 1 && (kForm & kByDots) != 0)
    row = multiply_tiles<kForm, 1, 8, 1>(product, row, column);
  if (product.rows - row >= 6)
    row = multiply_tiles<kForm, kPanels, 6, kVectors>(product, row, column);
  if (product.rows - row >= 2)
    row = multiply_tiles<kForm, kPanels, 2, kVectors>(product, row, column);
  if (product.rows > row) multiply_tiles<kForm, kPanels, 1, kVectors>(product, row, column);
}

template <LaneForm kForm>
void multiply_bytes(const ByteProduct& product) {
  int64_t column = 0;
  // A dot product is a single instruction, so its tile must be wide to keep the loads few.
  if constexpr ((kForm & kByDots) != 0 && kRegisters == 32) {
    for (; product.columns - column > kBytePanel + kLanes; column += 2 * kBytePanel)
      multiply_panels<kForm, 2, 2>(product, column);
  }
  for (; product.columns - column > kLanes; column += kBytePanel)
    multiply_panels<kForm, 1, 2>(product, column);
  if (column < product.columns) multiply_panels<kForm, 1, 1>(product, column);
}

template <LaneForm kForm>
void multiply_pairs(const ByteProduct& product) {
  (product.b_zeros ? multiply_bytes<kForm | kLessZero> : multiply_bytes<kForm>)(product);
}

#if HWY_ARCH_X86
// Adds two taps of a panel's channels. `low` and `high` hold each channel's two weights together.
template <LaneForm kForm>
HWY_INLINE void add_taps(I (&sums)[2], S x, S y, S low, S high) {
  asm("" : "+v"(x.raw), "+v"(y.raw));  // Or each would be loaded twice.
  // Interleaving two taps leaves their channels in a panel's order.
  add_group<kForm>(sums[0], hn::BitCast(kI, hn::InterleaveLower(kS, x, y)), hn::BitCast(kI, low));
  add_group<kForm>(sums[1], hn::BitCast(kI, hn::InterleaveUpper(kS, x, y)), hn::BitCast(kI, high));
}
#endif

template <LaneForm kForm, int kRows>
HWY_INLINE void depthwise_tile(const ByteProduct& job, int64_t row) {
  const auto* b = reinterpret_cast<const int16_t*>(job.b);
  const int32_t* const end = job.offsets + 2 * job.depth;
  for (int64_t column = 0; column < job.columns; column += kBytePanel) {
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
#if HWY_ARCH_ARM
      add_two_taps(sums, a, offset, b);
#else
      const S low = hn::LoadU(kS, b), high = hn::LoadU(kS, b + kBytePanel);
      RABBET_UNROLL
      for (int i = 0; i < kRows; ++i) {
        add_taps<kForm>(sums[i], hn::LoadU(kS, reinterpret_cast<const int16_t*>(a[i] + offset[0])),
                        hn::LoadU(kS, reinterpret_cast<const int16_t*>(a[i] + offset[1])), low,
                        high);
      }
#endif
      b += 2 * kBytePanel;
    } while ((offset += 2) != end);
    settle(sums);
    finish_tile(job.finish, column, sums, job.c + row, column * job.finish.size(),
                job.columns - column);
  }
}

template <LaneForm kForm>
void depthwise_bytes(const ByteProduct& job) {
  int64_t row = 0;
  if constexpr (HWY_ARCH_ARM) {
    for (; row + 8 <= job.rows; row += 8) depthwise_tile<kForm, 8>(job, row);
  }
  for (; row + 4 <= job.rows; row += 4) depthwise_tile<kForm, 4>(job, row);
  for (; row < job.rows; ++row) depthwise_tile<kForm, 1>(job, row);
}

template <class D, class T = hn::TFromD<D>>
HWY_INLINE void recode_vector(D d, T* to, const uint8_t* from, uint8_t flip, T zero) {
  constexpr hn::Rebind<uint8_t, D> kFrom;
  const auto bytes = hn::Xor(hn::LoadU(kFrom, from), hn::Set(kFrom, flip));
  if constexpr (sizeof(T) == 1) {
    hn::StoreU(bytes, d, to);
  } else {
    hn::StoreU(hn::PromoteTo(d, bytes) - hn::Set(d, zero), d, to);
  }
}

// With the widest vectors that a row fills. The last of a row overlaps the one before it.
template <class D, class T = hn::TFromD<D>>
HWY_INLINE void recode_rows(D d, Block to, Block from, int64_t rows, int64_t columns, uint8_t flip,
                            T zero) {
  constexpr int64_t kEach = hn::MaxLanes(D());
  if constexpr (kEach > 8) {
    if (columns < kEach) return recode_rows(hn::Half<D>(), to, from, rows, columns, flip, zero);
  }
  for (; rows > 0; --rows, to.data += to.pitch, from.data += from.pitch) {
    const auto* in = reinterpret_cast<const uint8_t*>(from.data);
    auto* out = reinterpret_cast<T*>(to.data);
    if (from.step != 1 || columns < kEach) {
      for (int64_t i = 0; i < columns; ++i)
        out[i] = static_cast<T>((in[i * from.step] ^ flip) - zero);
      continue;
    }
#pragma GCC unroll 2
    for (int64_t i = 0; i < columns - kEach; i += kEach)
      recode_vector(d, out + i, in + i, flip, zero);
    recode_vector(d, out + columns - kEach, in + columns - kEach, flip, zero);
  }
}

// The three planes of a picture, into pixels. Gives how many of those it has done.
template <class T>
HWY_INLINE int64_t recode_planes(T* to, Block from, int64_t pixels, uint8_t flip, T zero) {
  constexpr hn::FixedTag<uint8_t, 16> kPlane;
  constexpr hn::FixedTag<T, 16 / sizeof(T)> kTo;
  constexpr int64_t kEach = hn::MaxLanes(kPlane), kStep = hn::MaxLanes(kTo);
  if (pixels < kEach) return 0;
  for (int64_t next = 0; next < pixels; next += kEach) {
    const int64_t i = std::min(next, pixels - kEach);
    const auto* in = reinterpret_cast<const uint8_t*>(from.data) + i;
    HWY_ALIGN uint8_t woven[3 * kEach];
    hn::StoreInterleaved3(hn::LoadU(kPlane, in), hn::LoadU(kPlane, in + from.step),
                          hn::LoadU(kPlane, in + 2 * from.step), kPlane, woven);
    RABBET_UNROLL
    for (int64_t k = 0; k < 3 * kEach; k += kStep)
      recode_vector(kTo, to + 3 * i + k, woven + k, flip, zero);
  }
  return pixels;
}

template <class T>
HWY_INLINE void recode(Block to, Block from, int64_t rows, int64_t columns, uint8_t flip, T zero) {
  if (columns == 1) from.step = 1;
  if (columns == 3 && from.pitch == 1 && to.pitch == 3 * to.step)
    rows -= recode_planes(reinterpret_cast<T*>(to.data), from, rows, flip, zero);
  if (from.step == 1 && from.pitch == columns && to.pitch == columns * to.step) {
    columns *= rows;
    rows = 1;
  }
  recode_rows(hn::ScalableTag<T>(), to, from, rows, columns, flip, zero);
}

void widen(Block to, Block from, int64_t rows, int64_t columns, uint8_t flip, int16_t zero) {
  recode<int16_t>(to, from, rows, columns, flip, zero);
}
void flip_bytes(Block to, Block from, int64_t rows, int64_t columns, uint8_t flip) {
  recode<uint8_t>(to, from, rows, columns, flip, 0);
}

}  // namespace

const ByteRoutines kByteRoutines{.panel = kBytePanel,
                                 .quad_flip = HWY_ARCH_ARM ? 0x80 : 0,
                                 .multiply_pairs = multiply_pairs<kOfPairs>,
                                 .multiply_pairs_by_dots = multiply_pairs<kPairsByDots>,
#if HWY_TARGET != HWY_SSE4
                                 .multiply_quads = multiply_bytes<kOfQuads | kByDots>,
#endif
#if HWY_ARCH_ARM
                                 .multiply_octets = multiply_bytes<kOfQuads | kInTwos | kByDots>,
#else
                                 .multiply_small_quads = multiply_bytes<kOfQuads>,
#endif
#if HWY_TARGET == HWY_AVX3
                                 .multiply_amx = amx::multiply,
#endif
                                 .depthwise = depthwise_bytes<kOfPairs>,
                                 .depthwise_by_dots = depthwise_bytes<kPairsByDots>,
                                 .widen = widen,
                                 .flip = flip_bytes};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
