#include "backend/cpu/simd/copies.h"

#include <bit>
#include <utility>

#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// Up to so many floats, a row is too short to pay for a call to memmove.
constexpr int64_t kLongestShortRow = 256;

template <size_t kSize>
void copy_elements(Block to, Block from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, to.data += to.pitch, from.data += from.pitch) {
    for (int64_t i = 0; i < columns; ++i)
      std::memcpy(to.data + i * to.step, from.data + i * from.step, kSize);
  }
}

// `to` has consecutive columns, and `from` consecutive rows. A square of 16-byte vectors is
// transposed by shuffling its halves together, once for each bit of an index.
template <class T>
void transpose(Block to, Block from, int64_t rows, int64_t columns) {
  constexpr int kSide = 16 / sizeof(T);
  constexpr int kIndexBits = std::countr_zero(unsigned{kSide});
  constexpr hn::FixedTag<T, kSide> kLine;
  const int64_t whole_rows = rows / kSide * kSide;
  const int64_t whole_columns = columns / kSide * kSide;
  for (int64_t row = 0; row < whole_rows; row += kSide) {
    for (int64_t column = 0; column < whole_columns; column += kSide) {
      hn::Vec<decltype(kLine)> v[kSide], shuffled[kSide];
      RABBET_UNROLL
      for (int i = 0; i < kSide; ++i)
        v[i] = hn::LoadU(kLine,
                         reinterpret_cast<const T*>(from.data + (column + i) * from.step) + row);
      RABBET_UNROLL
      for (int bit = 0; bit < kIndexBits; ++bit) {
        RABBET_UNROLL
        for (int i = 0; i < kSide / 2; ++i) {
          shuffled[2 * i] = hn::InterleaveLower(kLine, v[i], v[i + kSide / 2]);
          shuffled[2 * i + 1] = hn::InterleaveUpper(kLine, v[i], v[i + kSide / 2]);
        }
        RABBET_UNROLL
        for (int i = 0; i < kSide; ++i) v[i] = shuffled[i];
      }
      RABBET_UNROLL
      for (int i = 0; i < kSide; ++i) hn::StoreU(v[i], kLine, row_of<T>(to, row + i) + column);
    }
  }
  const auto rest = [&](int64_t row, int64_t column, int64_t rest_rows, int64_t rest_columns) {
    const auto from_corner = [&](Block b) {
      return Block{b.data + row * b.pitch + column * b.step, b.pitch, b.step};
    };
    if (rest_columns > 0)
      copy_elements<sizeof(T)>(from_corner(to), from_corner(from), rest_rows, rest_columns);
  };
  rest(0, whole_columns, whole_rows, columns - whole_columns);
  rest(whole_rows, 0, rows - whole_rows, columns);
}

}  // namespace

void interleave(const Block* blocks, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    auto* out = row_of<float>(blocks[0], row);
    const auto* a = row_of<float>(blocks[1], row);
    const auto* b = row_of<float>(blocks[2], row);
    int64_t i = 0;
    for (; i + kLanes <= columns; i += kLanes)
      hn::StoreInterleaved2(load(a + i), load(b + i), kF, out + 2 * i);
    for (; i < columns; ++i) {
      std::memcpy(out + 2 * i, a + i, sizeof(float));
      std::memcpy(out + 2 * i + 1, b + i, sizeof(float));
    }
  }
}

void copy(Block to, Block from, int64_t rows, int64_t columns, int64_t size) {
  if (rows > 1 && (columns == 1 || (to.step != size && to.pitch == size))) {
    std::swap(to.pitch, to.step);
    std::swap(from.pitch, from.step);
    std::swap(rows, columns);
  }
  if (to.step == size && from.step == size) {
    if (to.pitch == columns * size && from.pitch == to.pitch) columns *= std::exchange(rows, 1);
    for (int64_t row = 0; row < rows; ++row) {
      if (size != 4 || columns > kLongestShortRow) {
        std::memmove(row_of<std::byte>(to, row), row_of<std::byte>(from, row), columns * size);
        continue;
      }
      for (int64_t i = 0; i < columns; i += kLanes) {
        store(load(row_of<float>(from, row) + i, columns - i), row_of<float>(to, row) + i,
              columns - i);
      }
    }
  } else if (size == 4 && to.step == 4 && from.step == 0) {
    for (int64_t row = 0; row < rows; ++row) {
      const F value = splat(*row_of<float>(from, row));
      for (int64_t i = 0; i < columns; i += kLanes)
        store(value, row_of<float>(to, row) + i, columns - i);
    }
  } else if (size == 8 && to.step == 8 && from.step == 0) {
    constexpr hn::ScalableTag<int64_t> kPairs;
    for (int64_t row = 0; row < rows; ++row) {
      int64_t element = 0;
      std::memcpy(&element, row_of<std::byte>(from, row), sizeof element);
      const F value = hn::BitCast(kF, hn::Set(kPairs, element));
      for (int64_t i = 0; i < 2 * columns; i += kLanes)
        store(value, row_of<float>(to, row) + i, 2 * columns - i);
    }
  } else if (size == 1 && to.step == 1 && from.step == 0) {
    for (int64_t row = 0; row < rows; ++row)
      std::memset(row_of<uint8_t>(to, row), *row_of<uint8_t>(from, row), columns);
  } else if (size == 4 && to.step == 4 && from.pitch == 4) {
    transpose<float>(to, from, rows, columns);
  } else if (size == 2 && to.step == 2 && from.pitch == 2) {
    transpose<uint16_t>(to, from, rows, columns);
  } else {
    (size == 4   ? copy_elements<4>
     : size == 1 ? copy_elements<1>
     : size == 2 ? copy_elements<2>
                 : copy_elements<8>)(to, from, rows, columns);
  }
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
