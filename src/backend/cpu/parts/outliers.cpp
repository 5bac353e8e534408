#include "backend/cpu/parts/outliers.h"

#include <algorithm>
#include <limits>

namespace rabbet::cpu {
namespace {

// An even tile has 4 times the energy of a window, and errs by some 3e-6 of its largest output.
// The error grows as the root of that ratio.
constexpr float kMostRatio = 1024;
// Below this, squares that were flushed to zero may have mattered.
constexpr float kLeastEnergy = 1e-30F;

// False for a total that is NaN or infinite.
bool is_enough(float part, float total) { return part > kLeastEnergy && total / kMostRatio < part; }

}  // namespace

void to_gains(float* largest, int64_t channels) {
  float top = std::numeric_limits<float>::min();
  for (int64_t c = 0; c < channels; ++c) top = std::max(top, largest[c]);
  for (int64_t c = 0; c < channels; ++c) largest[c] = (largest[c] / top) * (largest[c] / top);
}

Outliers find_outliers(const WinogradTile& tile, const Energies& energies) {
  const float total = energies.total;
  if (std::ranges::all_of(energies.probes, [&](float part) { return is_enough(part, total); }))
    return {};
  float pixels[36];
  winograd().measure(tile, pixels);
  if (std::ranges::count(pixels, 0.F) == 36) return {};
  Outliers found{.blank = true};
  for (int64_t y = 0; y < tile.height; ++y) {
    for (int64_t x = 0; x < tile.width; ++x) {
      float window = 0;
      for (int64_t tap = 0; tap < 9; ++tap) window += pixels[(y + tap / 3) * 6 + x + tap % 3];
      if (window == 0) {
        found.outputs |= 1 << (y * 4 + x);
      } else if (!is_enough(window, total)) {
        return {0xffff};
      }
    }
  }
  return found;
}

}  // namespace rabbet::cpu
