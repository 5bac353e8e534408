// The shapes of passes. Each has a plan of its own, and on a GPU its own kernels, so there are few.
#pragma once

#include <cstdint>
#include <span>

namespace rabbet::language {

struct Sizes {
  // For so many tokens of one sequence, among the sizes up to `most`. What is too large is padded,
  // and what is too small leaves tokens for the next pass.
  int64_t chunk_for(int64_t tokens, int64_t most) const;
  // For one token of each of so many sequences. It is never smaller.
  int64_t batch_for(int64_t sequences) const;

  std::span<const int64_t> chunks;
  // Up to here a batch is never padded.
  int64_t exact_batch;
  // The tokens of prompts that generations wait for between two of their own.
  int64_t prompt_share;
  // It takes less time to compute fewer tokens than to copy their keys and values.
  int64_t least_copy;
};

extern const Sizes kHostSizes, kDeviceSizes;

// Beyond this size, the CPU gains next to nothing by reading the weights less often.
constexpr int64_t kMiddlingChunk = 128;

}  // namespace rabbet::language
