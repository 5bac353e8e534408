#include "backend/cpu/simd/byte_winograd.h"

#include "backend/cpu/simd/byte_finish.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
namespace {

constexpr int kTilePlaces = 16;

// A group of tiles lies as [place][tile][channel].
void transform_byte_tiles(const ByteTiles& block, const std::byte* const* corners, int64_t pitch) {
  const int64_t channels = block.channels, place_step = kTileGroup * channels;
  for (int64_t tile = 0; tile < block.tiles; ++tile) {
    const auto* const corner = reinterpret_cast<const int16_t*>(corners[tile]);
    int16_t* const first = block.transformed + tile / kTileGroup * kTilePlaces * place_step +
                           tile % kTileGroup * channels;
    for (int64_t c = 0; c < channels; c += kBytePanel) {
      int16_t* to = first + c;
      const int64_t n = (channels - c) / 2;
      const auto across = [&](int line, S(&t)[4]) HWY_ATTR {
        S d[4];
        RABBET_UNROLL
        for (int x = 0; x < 4; ++x) d[x] = hn::LoadU(kS, corner + line * pitch + x * channels + c);
        t[0] = d[0] - d[2];
        t[1] = d[1] + d[2];
        t[2] = d[2] - d[1];
        t[3] = d[1] - d[3];
      };
      S t[4][4];
      RABBET_UNROLL
      for (int line = 0; line < 4; ++line) across(line, t[line]);
      RABBET_UNROLL
      for (int place = 0; place < kTilePlaces; ++place, to += place_step) {
        const int x = place % 4;
        const S v = place < 4    ? t[0][x] - t[2][x]
                    : place < 8  ? t[1][x] + t[2][x]
                    : place < 12 ? t[2][x] - t[1][x]
                                 : t[1][x] - t[3][x];
        store(hn::BitCast(kF, v), reinterpret_cast<float*>(to), n);
      }
    }
  }
}

// Twice the usual transform, which would halve.
HWY_INLINE void spread_taps(S a, S b, S c, S (&to)[4]) {
  const S ends = a + c;
  to[0] = a + a;
  to[1] = ends + b;
  to[2] = ends - b;
  to[3] = c + c;
}

// One panel, as [place][pair of channels][vector]. Of a narrow one, the second vectors stay unset.
void transform_byte_filters(const int8_t* b, const int16_t* zeros, int64_t pairs, int64_t vectors,
                            int16_t* to) {
  const int64_t tap_step = pairs * vectors * kBytePanel, place_step = pairs * 2 * kBytePanel;
  for (int64_t i = 0; i < pairs * vectors; ++i, b += kBytePanel) {
    const int64_t slot = vectors == 2 ? i : 2 * i;
    const S zero = zeros != nullptr ? hn::LoadU(kS, zeros + slot % 2 * kBytePanel) : hn::Zero(kS);
    const auto tap = [&](int k) HWY_ATTR {
      return hn::PromoteTo(kS, hn::LoadU(hn::Rebind<int8_t, decltype(kS)>(), b + k * tap_step)) -
             zero;
    };
    S lines[3][4];
    RABBET_UNROLL
    for (int y = 0; y < 3; ++y) spread_taps(tap(3 * y), tap(3 * y + 1), tap(3 * y + 2), lines[y]);
    RABBET_UNROLL
    for (int x = 0; x < 4; ++x) {
      S column[4];
      spread_taps(lines[0][x], lines[1][x], lines[2][x], column);
      RABBET_UNROLL
      for (int y = 0; y < 4; ++y)
        hn::StoreU(column[y], kS, to + (4 * y + x) * place_step + slot * kBytePanel);
    }
  }
}

// Assembly keeps the sum in its register.
HWY_INLINE void add_pair_products(I& sum, I a, I b) {
  decltype(sum.raw) product;
  asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
               : "+v"(sum.raw), "=&v"(product)
               : "v"(a.raw), "v"(b.raw));
}

using PlaceSums = I[kTileGroup][2];

template <int kRows>
void multiply_places(const int16_t* inputs, const int16_t* filters, int64_t channels,
                     PlaceSums* all) {
  const auto* b = reinterpret_cast<const int32_t*>(filters);
  for (int place = 0; place < kTilePlaces; ++place, inputs += kTileGroup * channels) {
    I sums[kRows][2];
    const int16_t* a[kRows];
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      a[i] = inputs + i * channels;
      sums[i][0] = sums[i][1] = hn::Zero(kI);
    }
    int64_t c = 0;
    do {
      const I left = hn::LoadU(kI, b), right = hn::LoadU(kI, b + kLanes);
      b += 2 * kLanes;
      RABBET_UNROLL
      for (int i = 0; i < kRows; ++i) {
        int32_t pair = 0;
        std::memcpy(&pair, a[i] + c, sizeof pair);
        const I x = hn::Set(kI, pair);
        add_pair_products(sums[i][0], x, left);
        add_pair_products(sums[i][1], x, right);
      }
    } while ((c += 2) < channels);
    RABBET_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      asm volatile("" : "+v"(sums[i / 2][i % 2].raw));  // Or GCC carries each sum twice.
      all[place][i / 2][i % 2] = sums[i / 2][i % 2];
    }
  }
}

template <int kVectors>
void finish_byte_tiles(const PlaceSums* m, int64_t tiles, const ByteProduct& p, int64_t column,
                       std::byte* const* c) {
  const int64_t first = p.first + column;
  for (int64_t tile = 0; tile < tiles; ++tile, c += 4) {
    I results[4][kVectors];
    RABBET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      I t[2][4];
      RABBET_UNROLL
      for (int x = 0; x < 4; ++x) {
        const I second = m[4 + x][tile][v], third = m[8 + x][tile][v];
        t[0][x] = m[x][tile][v] + second + third;
        t[1][x] = second - third - m[12 + x][tile][v];
      }
      const I bias = hn::LoadU(kI, p.finish.bias + first + v * kLanes);
      RABBET_UNROLL
      for (int y = 0; y < 2; ++y) {
        results[2 * y][v] = hn::ShiftRight<2>(t[y][0] + t[y][1] + t[y][2]) + bias;
        results[2 * y + 1][v] = hn::ShiftRight<2>(t[y][1] - t[y][2] - t[y][3]) + bias;
      }
    }
    finish_tile(p.finish, first, results, c, p.c_shift + column * p.finish.size(),
                p.columns - column);
  }
}

void multiply_byte_tiles(const ByteTiles& block, const ByteProduct& p) {
  const int64_t channels = block.channels;
  auto* const filters = reinterpret_cast<int16_t*>(p.scratch);
  for (int64_t column = 0; column < p.columns; column += kBytePanel) {
    const bool wide = p.columns - column > kLanes;
    transform_byte_filters(p.b + column * 9 * channels,
                           p.b_zeros != nullptr ? p.b_zeros + 2 * (p.first + column) : nullptr,
                           channels / 2, wide ? 2 : 1, filters);
    for (int64_t tile = 0; tile < block.tiles; tile += kTileGroup) {
      const int64_t tiles = std::min(kTileGroup, block.tiles - tile);
      PlaceSums sums[kTilePlaces];
      const auto multiply = tiles > 4   ? multiply_places<kTileGroup>
                            : tiles > 2 ? multiply_places<4>
                                        : multiply_places<2>;
      multiply(block.transformed + tile * kTilePlaces * channels, filters, channels, sums);
      (wide ? finish_byte_tiles<2> : finish_byte_tiles<1>)(sums, tiles, p, column, p.c + 4 * tile);
    }
  }
}

}  // namespace

const ByteWinograd kByteWinograd{.transform = transform_byte_tiles,
                                 .multiply = multiply_byte_tiles};
#else
const ByteWinograd kByteWinograd{};
#endif

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
