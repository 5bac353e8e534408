#include "backend/cpu/simd/copies.h"

#include <bit>
#include <utility>

#include "backend/cpu/simd/transpose.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

constexpr int64_t kLargestPiece = 4 * kLanes, kLineBytes = 64;
// Up to so many bytes, a row is too short to pay for a call to memmove.
constexpr int64_t kLongestShortRow = 1024;
// So many short rows stay in the first cache while each of their columns is copied.
constexpr int64_t kNearRows = 128;
// Fewer vectors do not pay for working out their order.
constexpr int64_t kLeastShuffles = 16;

HWY_INLINE Block from_corner(Block b, int64_t row, int64_t column) {
  return {b.data + row * b.pitch + column * b.step, b.pitch, b.step};
}
HWY_INLINE Block turned(Block b) { return {b.data, b.step, b.pitch}; }

// Any number of bytes from kPiece on: in pieces of that size, of which the last overlaps.
template <int64_t kPiece, int64_t kAdvance = 1>
HWY_INLINE void move_pieces(std::byte* to, const std::byte* from, int64_t bytes) {
  using Piece [[gnu::vector_size(kPiece)]] = uint8_t;
  const auto move = [&](int64_t at) HWY_ATTR {
    Piece piece;
    std::memcpy(&piece, from + at * kAdvance, kPiece);
    std::memcpy(to + at, &piece, kPiece);
  };
  move(0);
  for (int64_t at = kPiece; kPiece == kLargestPiece && at + kPiece < bytes; at += kPiece) move(at);
  if (kPiece > 1) move(bytes - kPiece);
}

struct MoveRows {
  template <int64_t kPiece>
  static void run(int64_t bytes, Block to, Block from, int64_t rows) {
    for (; rows > 0; --rows, to.data += to.pitch, from.data += from.pitch)
      move_pieces<kPiece>(to.data, from.data, bytes);
  }
};

// An element of any size, as often as it fits in 64 bits.
HWY_INLINE uint64_t word_of(const std::byte* from, int64_t size) {
  const auto repeated = [&](auto element) {
    std::memcpy(&element, from, sizeof element);
    return element * (UINT64_MAX / static_cast<decltype(element)>(-1));
  };
  if (size == 4) return repeated(uint32_t{});
  if (size == 8) return repeated(uint64_t{});
  return size == 1 ? repeated(uint8_t{}) : repeated(uint16_t{});
}

constexpr hn::ScalableTag<uint64_t> kWholeWords;

struct FillRows {
  template <int64_t kPiece>
  static void run(int64_t bytes, Block to, Block from, int64_t rows) {
    for (; rows > 0; --rows, to.data += to.pitch, from.data += from.pitch) {
      const uint64_t word = word_of(from.data, to.step);
      const auto words = hn::Set(kWholeWords, word);
      const void* pattern = kPiece > 8 ? static_cast<const void*>(&words) : &word;
      move_pieces<kPiece, 0>(to.data, static_cast<const std::byte*>(pattern), bytes);
    }
  }
};

struct MoveSpans {
  template <int64_t kPiece>
  static void run(int64_t bytes, Block to, Block from, int64_t rows, std::span<const Span> spans) {
    for (; rows > 0; --rows, to.data += to.pitch, from.data += from.pitch) {
      if (kPiece <= 8 && bytes == kPiece) {
#pragma GCC unroll 2
        for (const Span span : spans) std::memcpy(to.data + span.to, from.data + span.from, kPiece);
      } else {
        for (const Span span : spans)
          move_pieces<kPiece>(to.data + span.to, from.data + span.from, bytes);
      }
    }
  }
};

// With the largest piece that fits in so many bytes.
template <class Work, int64_t kPiece = kLargestPiece, class... Arguments>
HWY_INLINE void in_pieces(int64_t bytes, Arguments... arguments) {
  if constexpr (kPiece > 1) {
    if (bytes < kPiece) return in_pieces<Work, kPiece / 2>(bytes, arguments...);
  }
  Work::template run<kPiece>(bytes, arguments...);
}

// The first row of a dense block, into all the others.
void repeat_first_row(Block block, int64_t rows) {
  const int64_t total = rows * block.pitch;
  for (int64_t done = block.pitch, part = done; done < total; done += part) {
    if (part < 4 * kLongestShortRow) part = done;
    std::memcpy(block.data + done, block.data, std::min(part, total - done));
  }
}

template <size_t kSize>
void copy_elements(Block to, Block from, int64_t rows, int64_t columns) {
  for (; rows > 0; --rows, to.data += to.pitch, from.data += from.pitch) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns; ++i)
      std::memcpy(to.data + i * to.step, from.data + i * from.step, kSize);
  }
}

void copy_singly(Block to, Block from, int64_t rows, int64_t columns, int64_t size) {
  const auto elements = size == 4   ? copy_elements<4>
                        : size == 1 ? copy_elements<1>
                        : size == 2 ? copy_elements<2>
                                    : copy_elements<8>;
  if (columns >= std::min<int64_t>(rows, 16)) return elements(to, from, rows, columns);
  for (int64_t row = 0; row < rows; row += kNearRows) {
    elements(turned(from_corner(to, row, 0)), turned(from_corner(from, row, 0)), columns,
             std::min(kNearRows, rows - row));
  }
}

// Of floats, into rows that fill a vector: every second one, or backward. No more is read than lies
// between a row's ends.
template <int64_t kStep>
void copy_stepping(Block to, Block from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t next = 0; next < columns; next += kLanes) {
      const int64_t i = std::min(next, columns - kLanes);
      const float* in = row_of<float>(from, row) + i * kStep;
      store(kStep == 2 ? hn::ConcatEven(kF, hn::DupOdd(load(in + kLanes - 1)), load(in))
                       : hn::Reverse(kF, load(in - kLanes + 1)),
            row_of<float>(to, row) + i);
    }
  }
}

// Several short rows at once, into a dense block: a window of the source is loaded, and its units
// put in order. Gives the rows that it has done, which leave enough that no vector goes outside.
template <class D>
HWY_NOINLINE int64_t shuffle_rows(D d, Block to, Block from, int64_t rows, int64_t size) {
  using Unit = hn::TFromD<D>;
  constexpr int64_t kUnit = sizeof(Unit), kBytes = hn::MaxLanes(D()) * kUnit;
  const int64_t columns = to.pitch / size, pitch = std::abs(from.pitch);
  const int64_t reach = (columns - 1) * std::abs(from.step) + size;
  if (pitch == 0 || reach + pitch > kBytes || 2 * to.pitch > kBytes) return 0;
  if (pitch % kUnit != 0 || from.step % kUnit != 0) return 0;
  const int64_t some = std::min(kBytes / to.pitch, (kBytes - reach) / pitch + 1);
  const int64_t last = rows - 2 - kBytes / std::min(pitch, to.pitch);
  if (last < kLeastShuffles * some) return 0;
  // Where the first element lies in the window, which extends in the rows' direction.
  const int64_t corner = (from.step < 0 ? reach - size : 0) + (from.pitch < 0 ? kBytes - reach : 0);
  Unit order[kBytes / kUnit] = {}, *next = order;
  for (int64_t row = 0; row < some; ++row) {
    for (int64_t i = 0, at = corner + row * from.pitch; i < columns; ++i, at += from.step) {
      for (int64_t part = 0; part < size; part += kUnit)
        *next++ = static_cast<Unit>((at + part) / kUnit);
    }
  }
  const auto places = hn::LoadU(d, order);
  int64_t row = 0;
  for (; row <= last; row += some) {
    const auto window =
        hn::LoadU(d, reinterpret_cast<const Unit*>(from.data + row * from.pitch - corner));
    if constexpr (kUnit == 1) {
      hn::StoreU(hn::TableLookupBytes(window, places), d, row_of<Unit>(to, row));
    } else {
      hn::StoreU(hn::TableLookupLanes(window, hn::IndicesFromVec(d, places)), d,
                 row_of<Unit>(to, row));
    }
  }
  return row;
}

bool copy_shuffled(Block to, Block from, int64_t rows, int64_t columns, int64_t size) {
  if (to.pitch != columns * size) return false;
  const int64_t done = size >= 4 ? shuffle_rows(kI, to, from, rows, size)
                                 : shuffle_rows(hn::FixedTag<uint8_t, 16>(), to, from, rows, size);
  if (done > 0)
    copy_singly(from_corner(to, done, 0), from_corner(from, done, 0), rows - done, columns, size);
  return done > 0;
}

// Long rows whose elements lie apart, or backward.
void copy_strided(Block to, Block from, int64_t rows, int64_t columns, int64_t size) {
  int64_t row = 0;
  while (columns >= 16 * kLeastShuffles && row < rows &&
         copy_shuffled(turned(from_corner(to, row, 0)), turned(from_corner(from, row, 0)), columns,
                       1, size))
    ++row;
  copy_singly(from_corner(to, row, 0), from_corner(from, row, 0), rows - row, columns, size);
}

// From here on `to` has consecutive columns, and `from` consecutive rows.

// A small square is transposed by shuffling its halves together, once for each bit of an index.
template <class D, class V, int kSide>
HWY_INLINE void transpose_lines(D d, V (&v)[kSide]) {
  if constexpr (sizeof(hn::TFromD<D>) * kSide > 16) {
    transpose_square(v);
  } else {
    RABBET_UNROLL
    for (int bit = 1; bit < kSide; bit *= 2) {
      V shuffled[kSide];
      RABBET_UNROLL
      for (int i = 0; i < kSide / 2; ++i) {
        shuffled[2 * i] = hn::InterleaveLower(d, v[i], v[i + kSide / 2]);
        shuffled[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kSide / 2]);
      }
      RABBET_UNROLL
      for (int i = 0; i < kSide; ++i) v[i] = shuffled[i];
    }
  }
}

// Each cache line of `from` is used up before the next. The last squares overlap their neighbours.
template <class T, int kSide>
HWY_NOINLINE void transpose_squares(Block to, Block from, int64_t rows, int64_t columns) {
  constexpr hn::FixedTag<T, kSide> kLine;
  constexpr int64_t kBand = kLineBytes / sizeof(T);
  for (int64_t band = 0; band < rows; band += kBand) {
    for (int64_t left = 0; left < columns; left += kSide) {
      for (int64_t top = band; top < std::min(band + kBand, rows); top += kSide) {
        const int64_t row = std::min(top, rows - kSide), column = std::min(left, columns - kSide);
        const std::byte* in = from_corner(from, row, column).data;
        std::byte* out = from_corner(to, row, column).data;
        hn::Vec<decltype(kLine)> v[kSide];
        RABBET_UNROLL
        for (int i = 0; i < kSide; ++i, in += from.step)
          v[i] = hn::LoadU(kLine, reinterpret_cast<const T*>(in));
        transpose_lines(kLine, v);
        RABBET_UNROLL
        for (int i = 0; i < kSide; ++i, out += to.pitch)
          hn::StoreU(v[i], kLine, reinterpret_cast<T*>(out));
      }
    }
  }
}

// kCount planes into pixels, or back. A plane is a row of `planes`, and holds a vector at least.
template <class T, int kCount, bool kJoins>
HWY_NOINLINE void weave(std::byte* pixels, Block planes, int64_t length) {
  constexpr hn::CappedTag<T, 32 / sizeof(T)> kLine;
  constexpr int64_t kStep = hn::MaxLanes(kLine);
  for (int64_t next = 0; next < length; next += kStep) {
    const int64_t i = std::min(next, length - kStep);
    T* woven = reinterpret_cast<T*>(pixels) + kCount * i;
    hn::Vec<decltype(kLine)> v[kCount];
    if constexpr (kJoins) {
      RABBET_UNROLL
      for (int p = 0; p < kCount; ++p) v[p] = hn::LoadU(kLine, row_of<T>(planes, p) + i);
      if constexpr (kCount == 2) hn::StoreInterleaved2(v[0], v[1], kLine, woven);
      if constexpr (kCount == 3) hn::StoreInterleaved3(v[0], v[1], v[2], kLine, woven);
    } else {
      if constexpr (kCount == 2) hn::LoadInterleaved2(kLine, woven, v[0], v[1]);
      if constexpr (kCount == 3) hn::LoadInterleaved3(kLine, woven, v[0], v[1], v[2]);
      RABBET_UNROLL
      for (int p = 0; p < kCount; ++p) hn::StoreU(v[p], kLine, row_of<T>(planes, p) + i);
    }
  }
}

// With the largest squares that fit, of kSides.
template <class T, int... kSides>
HWY_INLINE void transpose_as(Block to, Block from, int64_t rows, int64_t columns) {
  constexpr int64_t kSize = sizeof(T);
  const int64_t few = std::min(rows, columns);
  if constexpr (kSize < 8) {
    if ((few == 2 || few == 3) && std::max(rows, columns) * kSize >= 32) {
      if (columns == few && to.pitch == few * kSize)
        return (few == 2 ? weave<T, 2, true> : weave<T, 3, true>)(to.data, turned(from), rows);
      if (rows == few && from.step == few * kSize)
        return (few == 2 ? weave<T, 2, false> : weave<T, 3, false>)(from.data, to, columns);
    }
  }
  const bool done =
      ((few >= kSides && (transpose_squares<T, kSides>(to, from, rows, columns), true)) || ...);
  if (!done) copy_singly(to, from, rows, columns, kSize);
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
  if (rows <= 0 || columns <= 0) return;
  if (rows > 1 && (columns == 1 || (to.step != size && to.pitch == size))) {
    to = turned(to);
    from = turned(from);
    std::swap(rows, columns);
  }
  if (to.pitch == columns * to.step && from.pitch == columns * from.step)
    columns *= std::exchange(rows, 1);
  const int64_t bytes = columns * size;
  if (to.step != size) return copy_singly(to, from, rows, columns, size);
  if (rows >= 4 * kLeastShuffles && 2 * bytes <= kLargestPiece &&
      copy_shuffled(to, from, rows, columns, size))
    return;
  if (from.pitch == 0 && to.pitch == bytes && rows > std::max(2 * bytes, kLineBytes)) {
    copy(to, from, 1, columns, size);
    repeat_first_row(to, rows);
  } else if (from.step == size && bytes <= kLongestShortRow) {
    in_pieces<MoveRows>(bytes, to, from, rows);
  } else if (from.step == size) {
    for (int64_t row = 0; row < rows; ++row)
      std::memmove(row_of<std::byte>(to, row), row_of<std::byte>(from, row), bytes);
  } else if (from.step == 0 && (columns > 3 || from.pitch != size)) {
    in_pieces<FillRows>(bytes, to, from, rows);
  } else if (size == 4 && columns >= kLanes &&
             (from.step == -4 || (from.step == 8 && from.pitch != 4))) {
    (from.step == 8 ? copy_stepping<2> : copy_stepping<-1>)(to, from, rows, columns);
  } else if (from.pitch != size) {
    copy_strided(to, from, rows, columns, size);
  } else if (size == 4) {
    transpose_as<float, kLanes, 4>(to, from, rows, columns);
  } else if (size == 1) {
    transpose_as<uint8_t, 16, 8, 4>(to, from, rows, columns);
  } else if (size == 2) {
    transpose_as<uint16_t, 8, 4>(to, from, rows, columns);
  } else {
    transpose_as<uint64_t, 2>(to, from, rows, columns);
  }
}

void spread(std::byte* to, const std::byte* from, int64_t pitch, int64_t rows, int64_t size) {
  for (; rows > 0; --rows, from += pitch) {
    const auto words = hn::Set(kWholeWords, word_of(from, size));
    for (int64_t i = 0; i < kSpreadBytes; i += kLargestPiece, to += kLargestPiece)
      hn::StoreU(words, kWholeWords, reinterpret_cast<uint64_t*>(to));
  }
}

void copy_spans(Block to, Block from, int64_t rows, std::span<const Span> spans, int64_t bytes) {
  in_pieces<MoveSpans>(bytes, to, from, rows, spans);
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
