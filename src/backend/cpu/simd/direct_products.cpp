#include "backend/cpu/simd/direct_products.h"

#include <type_traits>

#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

template <class T>
struct Direct {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr int64_t kEach = hn::MaxLanes(D()), kSize = sizeof(T);
  static constexpr int64_t kVectorBytes = kEach * kSize;
  // Only doubles come here in bulk with multipliers that need a tile which fills the registers.
  static constexpr int kHeight = std::is_same_v<T, double> ? 6 : 4;
  static constexpr int kWidth = kRegisters == 32 && std::is_floating_point_v<T> ? 4 : 2;

  // Up to n elements.
  static HWY_INLINE V read(const std::byte* from, int64_t n = kEach) {
    return hn::BitCast(D(), load(reinterpret_cast<const float*>(from), n * (kSize / 4)));
  }

  static HWY_INLINE V plus_product(V sum, V a, V b) {
    if constexpr (std::is_floating_point_v<T>) {
      return hn::MulAdd(a, b, sum);
    } else {
      using Whole [[gnu::vector_size(kVectorBytes)]] = T;
      using Raw = decltype(a.raw);
      return sum + V{reinterpret_cast<Raw>(reinterpret_cast<Whole>(a.raw) *
                                           reinterpret_cast<Whole>(b.raw))};
    }
  }

  // Rows past the last repeat it, and are not stored.
  template <int kRows, int kVectors>
  static HWY_NOINLINE void tile(const DirectProduct& p, const std::byte* a, const std::byte* b,
                                std::byte* c, int64_t rows, int64_t columns) {
    const int64_t last = columns - (kVectors - 1) * kEach;
    const int64_t depth = p.depth, b_step = p.b.row_step, c_step = p.c.row_step;
    const bool adds = p.adds;
    const T* left[kRows];
    V sums[kRows][kVectors];
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      left[i] = reinterpret_cast<const T*>(a + std::min<int64_t>(i, rows - 1) * p.a.row_step);
      RABBET_UNROLL
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(D());
    }
    int64_t k = 0;
    do {
      V right[kVectors];
      RABBET_UNROLL
      for (int j = 0; j < kVectors; ++j)
        right[j] = read(b + j * kVectorBytes, kVectors == 1 ? last : kEach);
      RABBET_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const V factor = hn::Set(D(), left[i][k]);
        RABBET_UNROLL
        for (int j = 0; j < kVectors; ++j) sums[i][j] = plus_product(sums[i][j], factor, right[j]);
      }
      b += b_step;
    } while (++k < depth);
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i, c += c_step) {
      if (i >= rows) break;
      const int64_t n = kVectors == 1 ? last : kEach;
      RABBET_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        std::byte* const to = c + j * kVectorBytes;
        const V sum = adds ? sums[i][j] + read(to, n) : sums[i][j];
        store(hn::BitCast(kF, sum), reinterpret_cast<float*>(to), n * (kSize / 4));
      }
    }
  }

  // Only a tile of one vector may be short of columns.
  template <int kRows>
  static HWY_INLINE void row_of_tiles(const DirectProduct& p, const std::byte* a,
                                      const std::byte* b, std::byte* c, int64_t rows) {
    int64_t left = p.columns;
    for (; left >= kWidth * kEach; left -= kWidth * kEach) {
      tile<kRows, kWidth>(p, a, b, c, rows, left);
      b += p.b.column_step;
      c += kWidth * kVectorBytes;
    }
    while (left > 0) {
      const int64_t vectors = kWidth > 2 && left >= 2 * kEach ? 2 : 1;
      (vectors == 2 ? tile<kRows, 2> : tile<kRows, 1>)(p, a, b, c, rows, left);
      left -= vectors * kEach;
      b += vectors * kVectorBytes;
      c += vectors * kVectorBytes;
    }
  }

  // Many rows by a factor of a few vectors, whose tiles would take longer to start than to sum.
  // Gives how many rows it took.
  static int64_t thin_tiles(const DirectProduct& shared, const std::byte* a, const std::byte* b,
                            std::byte* c) {
    constexpr int kRows = 4;
    const DirectProduct p = shared;
    V right[kThinDepth];
    for (int64_t k = 0; k < p.depth; ++k) right[k] = read(b + k * p.b.row_step, p.columns);
    for (int64_t left = p.rows / kRows; left > 0; --left, a += kRows * p.a.row_step) {
      V sums[kRows];
      RABBET_UNROLL
      for (V& sum : sums) sum = hn::Zero(D());
      int64_t k = 0;
      do {
        RABBET_UNROLL
        for (int i = 0; i < kRows; ++i) {
          const T factor = reinterpret_cast<const T*>(a + i * p.a.row_step)[k];
          sums[i] = plus_product(sums[i], hn::Set(D(), factor), right[k]);
        }
      } while (++k < p.depth);
      RABBET_UNROLL
      for (int i = 0; i < kRows; ++i, c += p.c.row_step)
        store(hn::BitCast(kF, sums[i]), reinterpret_cast<float*>(c), p.columns * (kSize / 4));
    }
    return p.rows / kRows * kRows;
  }

  static void by_tiles(const DirectProduct& p) {
    for (int64_t n = 0; n < p.batches; ++n) {
      const std::byte* const b = p.b.data + n * p.b.batch_step;
      int64_t i = 0;
      if constexpr (std::is_floating_point_v<T>) {
        if (p.rows >= kThinDepth && p.depth <= kThinDepth && p.columns <= kEach && !p.adds)
          i = thin_tiles(p, p.a.data + n * p.a.batch_step, b, p.c.data + n * p.c.batch_step);
      }
      while (i < p.rows) {
        const std::byte* const a = p.a.data + n * p.a.batch_step + i * p.a.row_step;
        std::byte* const c = p.c.data + n * p.c.batch_step + i * p.c.row_step;
        if (const int64_t left = p.rows - i; left >= kHeight / 2) {
          row_of_tiles<kHeight>(p, a, b, c, left);
          i += kHeight;
        } else {
          row_of_tiles<1>(p, a, b, c, 1);
          ++i;
        }
      }
    }
  }

  static HWY_INLINE T dot(const std::byte* a, const std::byte* b, int64_t left) {
    constexpr int kSums = 4;
    V sums[kSums];
    RABBET_UNROLL
    for (V& sum : sums) sum = hn::Zero(D());
    const auto add = [&](V& sum, int64_t n) HWY_ATTR {
      sum = plus_product(sum, read(a, n), read(b, n));
      a += kVectorBytes;
      b += kVectorBytes;
    };
    for (; left >= kSums * kEach; left -= kSums * kEach) {
      RABBET_UNROLL
      for (V& sum : sums) add(sum, kEach);
    }
    for (; left > 0; left -= kEach) add(sums[0], left);
    return hn::GetLane(hn::SumOfLanes(D(), (sums[0] + sums[1]) + (sums[2] + sums[3])));
  }

  // The smaller factor is the one that is read again.
  static void by_dots(const DirectProduct& shared) {
    const DirectProduct p = shared;
    struct Axis {
      int64_t extent, factor_step, c_step;
    };
    Axis outer{p.rows, p.a.row_step, p.c.row_step}, inner{p.columns, p.b.column_step, kSize};
    DirectProduct::Matrices large = p.a, small = p.b;
    if (p.columns > p.rows) {
      std::swap(outer, inner);
      std::swap(large, small);
    }
    for (int64_t n = 0; n < p.batches; ++n) {
      for (int64_t i = 0; i < outer.extent; ++i) {
        const std::byte* const x = large.data + n * large.batch_step + i * outer.factor_step;
        const std::byte* y = small.data + n * small.batch_step;
        std::byte* c = p.c.data + n * p.c.batch_step + i * outer.c_step;
        for (int64_t j = 0; j < inner.extent; ++j, y += inner.factor_step, c += inner.c_step) {
          T* const to = reinterpret_cast<T*>(c);
          *to = dot(x, y, p.depth) + (p.adds ? *to : T{});
        }
      }
    }
  }

  static constexpr DirectRoutines kRoutines{kEach, kWidth * kEach, by_tiles, by_dots};
};

const DirectRoutines* find_direct(DType dtype) {
  using enum DType;
  if (dtype == f32) return &Direct<float>::kRoutines;
  if (dtype == f64) return &Direct<double>::kRoutines;
  if (dtype == i32 || dtype == u32) return &Direct<uint32_t>::kRoutines;
  return dtype == i64 || dtype == u64 ? &Direct<uint64_t>::kRoutines : nullptr;
}

}  // namespace

const DirectProducts kDirectProducts{.find = find_direct};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
