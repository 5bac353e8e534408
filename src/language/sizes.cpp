#include "language/sizes.h"

#include <bit>

#include "base/shape.h"

namespace rabbet::language {
namespace {

constexpr int64_t kHostChunks[] = {1, 2, 4, 8, 16, 32, 48, 64, 96, kMiddlingChunk};
constexpr int64_t kDeviceChunks[] = {1, 8, 32, kMiddlingChunk, 512, 2048};

}  // namespace

const Sizes kHostSizes{
    .chunks = kHostChunks, .exact_batch = 8, .prompt_share = 64, .least_copy = 1};
const Sizes kDeviceSizes{
    .chunks = kDeviceChunks, .exact_batch = 2, .prompt_share = 512, .least_copy = 32};

int64_t Sizes::chunk_for(int64_t tokens, int64_t most) const {
  int64_t chosen = 1;
  for (const int64_t size : chunks) {
    const bool is_wasteful = size > kMiddlingChunk && size >= 2 * tokens;
    if (chosen < tokens && size <= most && !is_wasteful) chosen = size;
  }
  return chosen;
}

// The steps double with the size: on the host they are 12, 16, 24, 32, and on a device 4, 8, 16.
int64_t Sizes::batch_for(int64_t sequences) const {
  if (sequences <= exact_batch) return sequences;
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(sequences)));
  return round_up(sequences, power * 2 / exact_batch);
}

}  // namespace rabbet::language
