#include "backend/cpu/simd/bf16_products.h"

#include "backend/cpu/simd/bf16_amx.h"
#include "backend/cpu/simd/bf16_dots.h"

#ifdef RABBET_BF16
HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

void multiply_bf16(const Bf16Product& product) {
#if HWY_TARGET == HWY_AVX3
  if (has_amx()) return amx::Bf16Multiplier(product).run();
#endif
  multiply_by_dots(product);
}

// A whole last vector is stored, with zeros.
template <class T>
HWY_INLINE void copy_run(uint16_t* to, const T* from, int64_t whole, int64_t rest) {
  for (int64_t k = 0; k < whole; k += kBf16Lanes)
    hn::StoreU(load_bf16s(from + k, kBf16Lanes), kBf16, to + k);
  if (rest > 0) hn::StoreU(load_bf16s(from + whole, rest), kBf16, to + whole);
}

template <class T>
void line_up_from(const Bf16Rows r, Block to, int64_t height) {
  const int64_t rest = r.run % kBf16Lanes, whole = r.run - rest;
  const int64_t written = r.runs * r.run + (rest > 0 ? kBf16Lanes - rest : 0);
  for (int64_t i = 0; i < r.rows; ++i) {
    const T* from = reinterpret_cast<const T*>(r.from[i]) + r.shift;
    auto* row = row_of<uint16_t>(to, i);
    for (int64_t j = 0; j < r.runs; ++j)
      copy_run(row + j * r.run, from + (j > 0 ? r.offsets[j] : 0), whole, rest);
    for (int64_t k = written; k < height; k += kBf16Lanes)
      hn::StoreU(hn::Zero(kBf16), kBf16, row + k);
  }
}

template <class T>
void line_up_scaled(const Bf16Rows r, Block to, int64_t height) {
  const F low = splat(r.finish->low), high = splat(r.finish->high);
  const float* const bias = r.finish->bias;
  for (int64_t i = 0; i < r.rows; ++i) {
    const T* from = reinterpret_cast<const T*>(r.from[i]);
    const float* scales = r.scales[i];
    const auto scaled = [&](int64_t k, int64_t n) {
      const F x = load_floats(from + k, n), scale = load_floats(scales + k, n);
      return clamp(bias != nullptr ? hn::MulAdd(x, scale, load_floats(bias + k, n)) : x * scale,
                   low, high);
    };
    auto* row = row_of<uint16_t>(to, i);
    int64_t k = 0;
    for (; k + kBf16Lanes <= r.run; k += kBf16Lanes)
      hn::StoreU(rounded(scaled(k, kLanes), scaled(k + kLanes, kLanes)), kBf16, row + k);
    for (; k < height; k += kBf16Lanes) {
      const int64_t n = std::max<int64_t>(r.run - k, 0);
      const Bf16s last = rounded(scaled(k, n), scaled(k + kLanes, n - kLanes));
      hn::StoreU(hn::IfThenElseZero(hn::FirstN(kBf16, n), last), kBf16, row + k);
    }
  }
}

void line_up_bf16(const Bf16Rows& rows, Block to, int64_t height) {
  if (rows.scales != nullptr)
    return (rows.size == sizeof(float) ? line_up_scaled<float> : line_up_scaled<uint16_t>)(rows, to,
                                                                                           height);
  (rows.size == sizeof(float) ? line_up_from<float> : line_up_from<uint16_t>)(rows, to, height);
}

// The three planes of a picture, to pixels of three or four channels.
template <class T, int kChannels>
HWY_INLINE void narrow_planes(uint16_t* to, Block from, int64_t pixels) {
  for (int64_t i = 0; i < pixels; i += kBf16Lanes, to += kChannels * kBf16Lanes) {
    const int64_t n = pixels - i;
    const auto plane = [&](int64_t c) {
      return load_bf16s(reinterpret_cast<const T*>(from.data + c * from.step) + i, n);
    };
    uint16_t last[kChannels * kBf16Lanes];
    uint16_t* const place = n < kBf16Lanes ? last : to;
    if constexpr (kChannels == 3) {
      hn::StoreInterleaved3(plane(0), plane(1), plane(2), kBf16, place);
    } else {
      hn::StoreInterleaved4(plane(0), plane(1), plane(2), hn::Zero(kBf16), kBf16, place);
    }
    if (n < kBf16Lanes) std::memcpy(to, last, kChannels * n * sizeof *to);
  }
}

template <class T>
void narrow_from(Block to, Block from, int64_t rows, int64_t columns) {
  if (from.step == sizeof(T)) {
    const int64_t rest = columns % kBf16Lanes, whole = columns - rest;
    for (int64_t i = 0; i < rows; ++i) {
      auto* row = row_of<uint16_t>(to, i);
      copy_run(row, row_of<T>(from, i), whole, 0);
      if (rest > 0)
        store_some(load_bf16s(row_of<T>(from, i) + whole, rest), kBf16, row + whole, rest);
    }
  } else if (columns == 3 && from.pitch == sizeof(T) && to.pitch == 3 * to.step) {
    narrow_planes<T, 3>(row_of<uint16_t>(to, 0), from, rows);
  } else {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        const auto* element =
            reinterpret_cast<const T*>(row_of<std::byte>(from, i) + j * from.step);
        row_of<uint16_t>(to, i)[j] = hn::GetLane(load_bf16s(element, 1));
      }
    }
  }
}

void narrow_to_bf16(Block to, Block from, int64_t rows, int64_t columns, int64_t size) {
  (size == sizeof(float) ? narrow_from<float> : narrow_from<uint16_t>)(to, from, rows, columns);
}

void pad_pixels(uint16_t* to, Block from, int64_t pixels, int64_t size) {
  if (size == sizeof(float) && from.pitch == size) return narrow_planes<float, 4>(to, from, pixels);
  std::fill_n(to, 4 * pixels, 0);
  narrow_to_bf16({reinterpret_cast<std::byte*>(to), 4 * sizeof *to, sizeof *to}, from, pixels, 3,
                 size);
}

void interleave_bf16(uint16_t* to, Block from, int64_t rows, int64_t columns) {
  for (int64_t j = 0; j < columns; j += kLanes) {
    const int64_t n = columns - j;
    const auto row = [&](int64_t i) HWY_ATTR {
      return i < rows ? hn::PromoteTo(kI, load_some(kHalfBits, row_of<uint16_t>(from, i) + j, n))
                      : hn::Zero(kI);
    };
    const I pairs = hn::Or(row(0), hn::ShiftLeft<16>(row(1)));
    uint16_t* const groups = to + kBf16Group * j;
    if constexpr (kBf16Group == 2) {
      store_some(hn::BitCast(kBf16, pairs), kBf16, groups, 2 * n);
    } else {
      const I later = hn::Or(row(2), hn::ShiftLeft<16>(row(3)));
      store_some(hn::BitCast(kBf16, hn::InterleaveLower(kI, pairs, later)), kBf16, groups, 4 * n);
      store_some(hn::BitCast(kBf16, hn::InterleaveUpper(kI, pairs, later)), kBf16,
                 groups + kBf16Lanes, 4 * n - kBf16Lanes);
    }
  }
}

void round_balanced(uint16_t* to, const float* from, int64_t rows, int64_t columns) {
  // An eighth to a quarter of the step between two bfloat16.
  constexpr float kMostNudge = 0x1p-10F;
  for (int64_t j = 0; j < columns; j += kLanes) {
    F owed = hn::Zero(kF);
    for (int64_t at = j; at < rows * columns; at += columns) {
      const F x = load_some(kF, from + at, columns - j), most = hn::Abs(x) * splat(kMostNudge);
      const HalfBits bits = hn::LowerHalf(rounded(x + clamp(owed, hn::Neg(most), most), x));
      store_some(bits, kHalfBits, to + at, columns - j);
      const F error = x - from_bfloat16(bits);
      owed += hn::IfThenElseZero(hn::Abs(error) < splat(kInfinity), error);
    }
  }
}

}  // namespace

const Bf16Products kBf16Products{.multiply = multiply_bf16,
                                 .line_up = line_up_bf16,
                                 .narrow = narrow_to_bf16,
                                 .pad_pixels = pad_pixels,
                                 .interleave = interleave_bf16,
                                 .round_balanced = round_balanced};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
#endif
