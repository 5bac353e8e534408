#include "backend/cpu/simd/byte_loops.h"

#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

constexpr hn::ScalableTag<uint8_t> kByteTag;
constexpr hn::Rebind<uint8_t, decltype(kF)> kNarrow;
constexpr int64_t kByteLanes = hn::MaxLanes(kByteTag);

// Up to n bytes.
template <class D>
HWY_INLINE hn::Vec<D> load_bytes(D d, const std::byte* from, int64_t n) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(from);
  return n >= static_cast<int64_t>(hn::MaxLanes(d)) ? hn::LoadU(d, bytes) : load_first(d, bytes, n);
}
template <class D>
HWY_INLINE void store_bytes(hn::Vec<D> v, D d, std::byte* to, int64_t n) {
  auto* bytes = reinterpret_cast<uint8_t*>(to);
  if (n >= static_cast<int64_t>(hn::MaxLanes(d))) return hn::StoreU(v, d, bytes);
  store_first(v, d, bytes, n);
}

HWY_INLINE I load_unsigned(const std::byte* from, int64_t n, uint8_t flip) {
  return hn::PromoteTo(kI, hn::Xor(load_bytes(kNarrow, from, n), hn::Set(kNarrow, flip)));
}
HWY_INLINE void store_unsigned(I v, std::byte* to, int64_t n, uint8_t flip) {
  store_bytes(hn::Xor(hn::DemoteTo(kNarrow, v), hn::Set(kNarrow, flip)), kNarrow, to, n);
}

// With the widest vectors that a pixel fills. The last overlaps the one before it, if there is one.
template <class D>
HWY_INLINE void max_of_pixels(D d, const BytePool pool) {
  constexpr int64_t kEach = hn::MaxLanes(D());
  if constexpr (kEach > 16 && HWY_TARGET != HWY_AVX3) {
    if (pool.channels < kEach) return max_of_pixels(hn::Half<D>(), pool);
  }
  const auto flip = hn::Set(d, pool.flip);
  const int64_t last = std::max<int64_t>(pool.channels - kEach, 0);
  for (int64_t pixel = 0; pixel < pool.pixels; ++pixel) {
    for (int64_t next = 0; next < pool.channels; next += kEach) {
      const int64_t c = std::min(next, last);
      auto best = hn::Zero(d);
      for (int64_t line = 0; line < pool.line_count; ++line) {
        const std::byte* tap = pool.lines[line] + pool.first + pixel * pool.stride + c;
        for (int64_t i = 0; i < pool.taps; ++i, tap += pool.step)
          best = hn::Max(best, hn::Xor(load_bytes(d, tap, pool.channels - c), flip));
      }
      store_bytes(hn::Xor(best, flip), d, pool.out + pixel * pool.out_step + c, pool.channels - c);
    }
  }
}

void max_pool_bytes(const BytePool& pool) { max_of_pixels(kByteTag, pool); }

// Half away from zero. The quotient in floats truncates rightly for divisors of up to 2^15.
void average_one_pixel(const BytePool& pool) {
  const I offset = hn::Set(kI, static_cast<int32_t>(pool.flip * pool.line_count * pool.taps));
  const I half = hn::Set(kI, static_cast<int32_t>(pool.divisor / 2));
  for (int64_t c = 0; c < pool.channels; c += kLanes) {
    I sum = hn::Neg(offset);
    for (int64_t line = 0; line < pool.line_count; ++line) {
      const std::byte* tap = pool.lines[line] + pool.first + c;
      for (int64_t i = 0; i < pool.taps; ++i, tap += pool.step) {
        sum += load_unsigned(tap, pool.channels - c, pool.flip);
      }
    }
    const F quotient =
        hn::ConvertTo(kF, hn::Abs(sum) + half) / splat(static_cast<float>(pool.divisor));
    const I mean = hn::ConvertTo(kI, hn::CopySignToAbs(quotient, hn::ConvertTo(kF, sum)));
    store_unsigned(mean + hn::Set(kI, pool.flip), pool.out + c, pool.channels - c, pool.flip);
  }
}

void average_pool_bytes(const BytePool& pool) {
  BytePool one = pool;
  for (; one.pixels > 0; --one.pixels, one.first += pool.stride, one.out += pool.out_step)
    average_one_pixel(one);
}

// One number ranks both a byte and its position. The last vector overlaps the one before it.
void find_in_byte_rows(bool largest, bool last, uint8_t flip, Block x, int64_t rows,
                       int64_t columns, int64_t* positions) {
  constexpr int32_t kPositions = (1 << 23) - 1;
  const int32_t order = (largest ? flip : flip ^ 255) << 23 | (last ? 0 : kPositions);
  for (int64_t row = 0; row < rows; ++row, x.data += x.pitch) {
    I best = hn::Zero(kI);
    for (int64_t next = 0; next < columns; next += kLanes) {
      const auto c = static_cast<int32_t>(std::min(next, columns - kLanes));
      const I rank = hn::ShiftLeft<23>(load_unsigned(x.data + c, kLanes, 0)) + hn::Iota(kI, 0) +
                     hn::Set(kI, c);
      best = hn::Max(best, hn::Xor(rank, hn::Set(kI, order)));
    }
    positions[row] = (hn::GetLane(hn::MaxOfLanes(kI, best)) ^ order) & kPositions;
  }
}

void fold_byte_rows(uint8_t order, Block x, int64_t rows, int64_t columns, std::byte* totals) {
  const auto flip = hn::Set(kByteTag, order);
  const auto used = hn::FirstN(kByteTag, std::min(columns, kByteLanes));
  for (int64_t row = 0; row < rows; ++row, x.data += x.pitch) {
    auto best = hn::IfThenElseZero(used, hn::Xor(load_bytes(kByteTag, x.data, columns), flip));
    for (int64_t next = kByteLanes; next < columns; next += kByteLanes) {
      const std::byte* const some = x.data + std::min(next, columns - kByteLanes);
      best = hn::Max(best, hn::Xor(load_bytes(kByteTag, some, kByteLanes), flip));
    }
    best = hn::Max(best, hn::BitCast(kByteTag, hn::ShiftRight<16>(hn::BitCast(kI, best))));
    best = hn::Max(best, hn::BitCast(kByteTag, hn::ShiftRight<8>(hn::BitCast(kI, best))));
    const int32_t found =
        hn::GetLane(hn::MaxOfLanes(kI, hn::And(hn::BitCast(kI, best), hn::Set(kI, 255))));
    totals[row] =
        static_cast<std::byte>(std::max(found, static_cast<int32_t>(totals[row]) ^ order) ^ order);
  }
}

// A few rows at a time, so that memory is read nearly in order.
void fold_byte_columns(uint8_t order, Block x, int64_t rows, int64_t columns, std::byte* totals) {
  constexpr int64_t kHeight = 32;
  const auto flip = hn::Set(kByteTag, order);
  for (int64_t top = 0; top < rows; top += kHeight) {
    for (int64_t c = 0; c < columns; c += kByteLanes) {
      auto best = hn::Xor(load_bytes(kByteTag, totals + c, columns - c), flip);
      for (int64_t row = top; row < std::min(rows, top + kHeight); ++row)
        best = hn::Max(
            best, hn::Xor(load_bytes(kByteTag, x.data + row * x.pitch + c, columns - c), flip));
      store_bytes(hn::Xor(best, flip), kByteTag, totals + c, columns - c);
    }
  }
}

#if HWY_TARGET == HWY_AVX3
// The table is 128 words. Each byte of a word of x finds its word, and then its half of that.
HWY_INLINE auto from_table(const uint8_t* table, hn::Vec<decltype(kByteTag)> x) {
  const auto part = [&](int64_t i) HWY_ATTR { return _mm512_loadu_si512(table + 64 * i); };
  const auto has = [&](int bit) HWY_ATTR {
    return _mm512_test_epi16_mask(x.raw, _mm512_set1_epi16(static_cast<int16_t>(1 << bit)));
  };
  const auto words = [&](__m512i index, __mmask32 upper) HWY_ATTR {
    return _mm512_mask_blend_epi16(upper, _mm512_permutex2var_epi16(part(0), index, part(1)),
                                   _mm512_permutex2var_epi16(part(2), index, part(3)));
  };
  const __m512i low = words(_mm512_srli_epi16(x.raw, 1), has(7));
  const __m512i high = words(_mm512_srli_epi16(x.raw, 9), has(15));
  constexpr __mmask64 kOddBytes = 0xaaaaaaaaaaaaaaaa;
  return decltype(x){_mm512_mask_blend_epi8(kOddBytes, _mm512_mask_srli_epi16(low, has(0), low, 8),
                                            _mm512_mask_slli_epi16(high, ~has(8), high, 8))};
}
#else
// The low four bits choose within each sixteenth of the table, and the high four among those.
HWY_INLINE auto from_table(const uint8_t* table, hn::Vec<decltype(kByteTag)> x) {
  const auto low = hn::And(x, hn::Set(kByteTag, 15));
  auto high = hn::ShiftRight<4>(x), y = hn::Zero(kByteTag);
  RABBET_UNROLL
  for (int64_t part = 0; part < 256; part += 16, high -= hn::Set(kByteTag, 1)) {
    const auto found = hn::TableLookupBytes(hn::LoadDup128(kByteTag, table + part), low);
    y = hn::IfThenElse(high == hn::Zero(kByteTag), found, y);
  }
  return y;
}
#endif

void look_up(const Block* blocks, int64_t rows, int64_t columns) {
  const auto* table = reinterpret_cast<const uint8_t*>(blocks[2].data);
  const int64_t step = blocks[1].step;
  for (int64_t row = 0; row < rows; ++row) {
    const std::byte* in = blocks[1].data + row * blocks[1].pitch;
    std::byte* out = blocks[0].data + row * blocks[0].pitch;
    for (int64_t i = 0; i < columns; i += kByteLanes) {
      const auto x = load_bytes(kByteTag, in + i * step, columns - i);
      store_bytes(from_table(table, x), kByteTag, out + i, columns - i);
    }
  }
}

// Byte kPart of each four.
template <int kPart>
HWY_INLINE F decode(I fours, const BytePair::Code& code) {
  const I bytes = hn::And(hn::ShiftRight<8 * kPart>(fours), hn::Set(kI, 255));
  return (hn::ConvertTo(kF, bytes) - splat(code.zero)) * splat(code.scale);
}

// The results for bytes kPart and up of each four, in their places.
template <bool kMultiplies, bool kDivides, int kPart = 0>
HWY_INLINE I combine_parts(I a, I b, const BytePair& p) {
  const F x = decode<kPart>(a, p.a), y = decode<kPart>(b, p.b);
  const F real = kMultiplies ? x * y : x + y;
  const F steps = kDivides ? real / splat(p.out.scale) : real * splat(p.out.scale);
  const I part = hn::ShiftLeft<8 * kPart>(nearest(clamp(steps, splat(p.low), splat(p.high))) +
                                          hn::Set(kI, static_cast<int32_t>(p.out.zero)));
  if constexpr (kPart == 3) {
    return part;
  } else {
    return hn::Or(part, combine_parts<kMultiplies, kDivides, kPart + 1>(a, b, p));
  }
}

template <bool kMultiplies, bool kDivides>
void pair_rows(const Block* blocks, int64_t rows, int64_t columns, const BytePair p) {
  const int64_t a_step = blocks[1].step, b_step = blocks[2].step;
  for (int64_t row = 0; row < rows; ++row) {
    const std::byte* a = blocks[1].data + row * blocks[1].pitch;
    const std::byte* b = blocks[2].data + row * blocks[2].pitch;
    std::byte* out = blocks[0].data + row * blocks[0].pitch;
    for (int64_t i = 0; i < columns; i += kByteLanes) {
      const auto x =
          hn::Xor(load_bytes(kByteTag, a + i * a_step, columns - i), hn::Set(kByteTag, p.a.flip));
      const auto y =
          hn::Xor(load_bytes(kByteTag, b + i * b_step, columns - i), hn::Set(kByteTag, p.b.flip));
      const I fours =
          combine_parts<kMultiplies, kDivides>(hn::BitCast(kI, x), hn::BitCast(kI, y), p);
      store_bytes(hn::Xor(hn::BitCast(kByteTag, fours), hn::Set(kByteTag, p.out.flip)), kByteTag,
                  out + i, columns - i);
    }
  }
}

void combine_pair(const Block* blocks, int64_t rows, int64_t columns) {
  BytePair p;
  std::memcpy(&p, blocks[3].data, sizeof p);
  const auto combine = p.multiplies
                           ? (p.divides ? pair_rows<true, true> : pair_rows<true, false>)
                           : (p.divides ? pair_rows<false, true> : pair_rows<false, false>);
  const auto is_single = [&](int i) { return blocks[i].step == 0 && blocks[i].pitch == 0; };
  constexpr int64_t kEntries = 256;
  if (!(is_single(1) || is_single(2)) || rows * columns < 4 * kEntries)
    return combine(blocks, rows, columns, p);
  // With one of them the same everywhere, a table holds the results for the other.
  const int other = is_single(1) ? 2 : 1;
  HWY_ALIGN std::byte table[kEntries];
  for (int64_t i = 0; i < kEntries; i += kByteLanes)
    store_bytes(hn::Iota(kByteTag, static_cast<uint8_t>(i)), kByteTag, table + i, kByteLanes);
  Block of_table[] = {{table, 0, 1}, blocks[1], blocks[2]};
  of_table[other] = of_table[0];
  combine(of_table, 1, kEntries, p);
  const Block by_table[] = {blocks[0], blocks[other], of_table[0]};
  look_up(by_table, rows, columns);
}

}  // namespace

const ByteLoops kByteLoops{.max = max_pool_bytes,
                           .average = average_pool_bytes,
                           .find_in_rows = find_in_byte_rows,
                           .fold_rows = fold_byte_rows,
                           .fold_columns = fold_byte_columns,
                           .look_up = look_up,
                           .pair = combine_pair};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
