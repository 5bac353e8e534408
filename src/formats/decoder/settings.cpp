#include "formats/decoder/settings.h"

#include <limits>

#include "base/allowance.h"
#include "base/error.h"

namespace rabbet::decoder {

int64_t checked_size(int64_t size, std::string_view name) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  if (size < 1 || size > kLargest) fail("{} must be from 1 to {}, not {}", name, kLargest, size);
  return size;
}

double checked_factor(double factor, std::string_view name) {
  if (factor > 0 && factor <= std::numeric_limits<float>::max()) return factor;
  fail("{} must be positive and finite, not {}", name, factor);
}

std::vector<bool> periodic_windows(int64_t layers, int64_t period) {
  std::vector<bool> windowed(layers);
  for (int64_t i = 0; i < layers; ++i) windowed[i] = (i + 1) % period != 0;
  return windowed;
}

void check_sizes(const Settings& settings, int64_t layers) {
  constexpr int64_t kNodesPerLayer = 50, kLargestHead = 1 << 16;
  foresee_nodes(layers, kNodesPerLayer);
  if (settings.head_size > kLargestHead)
    refuse("heads of {} features are too large", settings.head_size);
  if (settings.heads % settings.groups != 0) {
    fail("{} heads cannot share {} heads of keys and values", settings.heads, settings.groups);
  }
}

}  // namespace rabbet::decoder
