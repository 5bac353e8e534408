#include "backend/cpu/simd/sampling.h"

#include <utility>

#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// A row of from kBytes to twice as many is two moves, which may overlap.
template <int64_t kBytes>
void copy_short(const Picks& picks, std::byte* y) {
  const auto [x, pitch, bytes, indices, weights, count, taps] = picks;
  if (bytes == kBytes) {
    for (int64_t i = 0; i < count; ++i) std::memcpy(y + i * kBytes, x + indices[i] * pitch, kBytes);
    return;
  }
  for (int64_t i = 0; i < count; ++i, y += bytes) {
    const std::byte* from = x + indices[i] * pitch;
    std::memcpy(y, from, kBytes);
    std::memcpy(y + bytes - kBytes, from + bytes - kBytes, kBytes);
  }
}

void copy_rows(const Picks& picks, std::byte* y) {
  const int64_t bytes = picks.row_bytes;
  if (bytes < 2) return copy_short<1>(picks, y);
  if (bytes < 4) return copy_short<2>(picks, y);
  if (bytes < 8) return copy_short<4>(picks, y);
  if (bytes < 16) return copy_short<8>(picks, y);
  if (bytes < 32) return copy_short<16>(picks, y);
  if (bytes <= 64) return copy_short<32>(picks, y);
  for (int64_t i = 0; i < picks.count; ++i) {
    std::memcpy(y + i * bytes, picks.x + picks.indices[i] * picks.pitch, bytes);
  }
}

// kTaps is 0 for any number.
template <int kTaps>
void blend_rows(const Picks& picks, float* y) {
  const int64_t taps = kTaps > 0 ? kTaps : picks.taps;
  const int64_t columns = picks.row_bytes / 4;
  const int64_t pitch = picks.pitch / 4;
  const auto* x = reinterpret_cast<const float*>(picks.x);
  const int32_t* indices = picks.indices;
  const float* weights = picks.weights;
  for (int64_t i = 0; i < picks.count; ++i, y += columns, indices += taps, weights += taps) {
    if (columns == 1) {
      float sum = x[indices[0] * pitch] * weights[0];
      for (int64_t t = 1; t < taps; ++t) sum += x[indices[t] * pitch] * weights[t];
      *y = sum;
      continue;
    }
    for (int64_t c = 0; c < columns; c += kLanes) {
      F sum = load(x + indices[0] * pitch + c, columns - c) * splat(weights[0]);
#pragma GCC unroll 3
      for (int64_t t = 1; t < taps; ++t) {
        sum = hn::MulAdd(load(x + indices[t] * pitch + c, columns - c), splat(weights[t]), sum);
      }
      store(sum, y + c, columns - c);
    }
  }
}

void pick(const Picks& picks, std::byte* y) {
  if (picks.taps == 1) return copy_rows(picks, y);
  (picks.taps == 2   ? blend_rows<2>
   : picks.taps == 4 ? blend_rows<4>
                     : blend_rows<0>)(picks, reinterpret_cast<float*>(y));
}

template <class T>
void accumulate_decoded(float* y, const T* x, float weight, bool add, int64_t rows, int64_t columns,
                        int64_t pitch, Decoding decoding) {
  constexpr hn::Rebind<T, decltype(kF)> kSource;
  const auto term = [&](hn::Vec<decltype(kSource)> some, F sum) {
    if constexpr (std::is_same_v<T, float>) {
      return hn::MulAdd(some, splat(weight), sum);
    } else {
      const F codes = hn::ConvertTo(kF, hn::PromoteTo(kI, some));
      return hn::MulAdd((codes - splat(decoding.zero)) * splat(decoding.scale), splat(weight), sum);
    }
  };
  if (pitch == columns) columns *= std::exchange(rows, 1);
  for (int64_t row = 0; row < rows; ++row, x += pitch, y += columns) {
    int64_t c = 0;
    for (; c + kLanes <= columns; c += kLanes)
      store(term(hn::LoadU(kSource, x + c), add ? load(y + c) : splat(0)), y + c);
    if (const int64_t n = columns - c; n > 0)
      store(term(load_first(kSource, x + c, n), add ? load(y + c, n) : splat(0)), y + c, n);
  }
}

void accumulate(float* y, const float* x, float weight, bool add, int64_t rows, int64_t columns,
                int64_t pitch) {
  accumulate_decoded(y, x, weight, add, rows, columns, pitch, {});
}

}  // namespace

const Sampling kSampling{.pick = pick,
                         .accumulate = accumulate,
                         .accumulate_u8 = accumulate_decoded<uint8_t>,
                         .accumulate_i8 = accumulate_decoded<int8_t>};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
