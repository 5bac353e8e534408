#include "ops/windows.h"

#include "base/allowance.h"
#include "base/watch.h"
#include "ops/axes.h"

namespace rabbet {

Dims tap_positions(const Window& window, const Dims& input, const Dims& output) {
  const size_t axes = input.size();
  const Dims extents = joined(output, window.size);
  spend_table(count(extents), sizeof(int64_t));
  Dims found(count(extents)), index(2 * axes);
  Pace pace;
  for (int64_t& position : found) {
    pace();
    for (size_t i = 0; i < axes && position >= 0; ++i) {
      const int64_t at = checked_mul(index[i], window.strides[i]) +
                         index[axes + i] * window.dilations[i] - window.before[i];
      position = at < 0 || at >= input[i] ? -1 : position * input[i] + at;
    }
    advance(index, extents);
  }
  return found;
}

}  // namespace rabbet
