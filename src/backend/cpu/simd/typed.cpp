#include "backend/cpu/simd/typed.h"

#include "backend/cpu/simd/copies.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

// The ends of many rows are put side by side, so short rows fill vectors too.
void finish_rows(const Block* blocks, int64_t rows, int64_t columns, int64_t first, Loop loop,
                 uint32_t sizes) {
  constexpr int64_t kRoomBytes = 2048;
  alignas(kSpreadBytes) std::byte room[4][kRoomBytes];
  const auto size = [&](int i) { return int64_t{sizes >> 8 * i & 255}; };
  const int64_t widest = std::max(std::max(size(0), size(1)), std::max(size(2), size(3)));
  const int64_t width = columns - first, most = kRoomBytes / 8;
  const int64_t height = rows * width <= most ? rows : most / width;
  const int64_t lanes = kSpreadBytes >> __builtin_ctzll(widest);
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

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
