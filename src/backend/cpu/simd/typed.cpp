#include "backend/cpu/simd/typed.h"

#include "backend/cpu/simd/copies.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

HWY_INLINE int64_t size_in(uint32_t sizes, int i) { return sizes >> 8 * i & 255; }

// Less than a vector, with zeros after it. Where one store can write it, the loop need not wait.
HWY_INLINE void load_end(std::byte* to, const std::byte* from, int64_t bytes) {
  if constexpr (HWY_TARGET == HWY_AVX3) {
    constexpr hn::ScalableTag<uint8_t> kAll;
    const auto end = load_first(kAll, reinterpret_cast<const uint8_t*>(from), bytes);
    hn::Store(end, kAll, reinterpret_cast<uint8_t*>(to));
  } else {
    std::memset(to, 0, 4 * kLanes);
    std::memcpy(to, from, bytes);
  }
}

// The ends of many rows are put side by side, so short rows fill vectors too.
HWY_NOINLINE void finish_many(const Block* blocks, int64_t rows, int64_t columns, int64_t first,
                              Loop loop, uint32_t sizes, int64_t lanes) {
  constexpr int64_t kRoomBytes = 2048;
  alignas(kSpreadBytes) std::byte room[4][kRoomBytes];
  const auto size = [&](int i) { return size_in(sizes, i); };
  const int64_t width = columns - first, most = kRoomBytes / 8;
  const int64_t height = rows * width <= most ? rows : most / width;
  for (int64_t row = 0; row < rows; row += height) {
    const int64_t some = std::min(height, rows - row), filled = (some * width + lanes - 1) & -lanes;
    const auto end_of = [&](const Block& b) {
      return Block{b.data + row * b.pitch + first * b.step, b.pitch, b.step};
    };
    Block flat[4];
    for (int i = 0; i < 4 && size(i) > 0; ++i) {
      flat[i] = {room[i], width * size(i), size(i)};
      if (i == 0) continue;
      std::memset(room[i] + std::max<int64_t>(filled * size(i) - kSpreadBytes, 0), 0, kSpreadBytes);
      copy(flat[i], end_of(blocks[i]), some, width, size(i));
    }
    loop(flat, 1, filled);
    copy(end_of(blocks[0]), flat[0], some, width, size(0));
  }
}

// Whether the result may lie over an argument.
bool overwrites(const Block* blocks, int64_t rows, int64_t columns, uint32_t sizes) {
  const auto low = [&](int i) {
    return blocks[i].data + std::min<int64_t>((rows - 1) * blocks[i].pitch, 0);
  };
  const auto high = [&](int i) {
    return low(i) + (rows - 1) * std::abs(blocks[i].pitch) + columns * size_in(sizes, i);
  };
  for (int i = 1; i < 4 && size_in(sizes, i) > 0; ++i) {
    if (blocks[i].step != 0 && low(i) < high(0) && low(0) < high(i)) return true;
  }
  return false;
}

}  // namespace

void finish_rows(const Block* blocks, int64_t rows, int64_t columns, Loop loop, uint32_t sizes,
                 int64_t lanes) {
  const int64_t first = columns & -lanes, width = columns - first;
  if (rows > 1 && first > 0 && !overwrites(blocks, rows, columns, sizes)) {
    // The last vector overlaps the one before it.
    Block last[4];
    for (int i = 0; i < 4 && size_in(sizes, i) > 0; ++i)
      last[i] = {blocks[i].data + (columns - lanes) * blocks[i].step, blocks[i].pitch,
                 blocks[i].step};
    return loop(last, rows, lanes);
  }
  if (rows > 1) return finish_many(blocks, rows, columns, first, loop, sizes, lanes);
  alignas(kSpreadBytes) std::byte room[4][kSpreadBytes];
  Block ends[4] = {{room[0], 0, 0}};
  for (int i = 1; i < 4 && size_in(sizes, i) > 0; ++i) {
    const int64_t step = blocks[i].step;
    ends[i] = {step == 0 ? blocks[i].data : room[i], 0, step};
    if (step != 0) load_end(room[i], blocks[i].data + first * step, width * step);
  }
  loop(ends, rows, lanes);
  const int64_t size = size_in(sizes, 0);
  std::memcpy(blocks[0].data + first * size, room[0], rows * width * size);
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
