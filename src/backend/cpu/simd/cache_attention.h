// The vector routines of attention over a cache. Keys are taken in spans at fixed places: each
// gives a partial result, and those are merged in order. So a query's bits depend neither on the
// other queries nor on which thread took which span.
#pragma once

#include "backend/cpu/isa.h"
#include "base/dtype.h"

namespace rabbet::cpu {

constexpr int64_t kSpanKeys = 128;

// Some rows of a cache, of float32, float16 or bfloat16.
struct CacheRows {
  const std::byte* data;
  int64_t pitch;  // In bytes.
  DType dtype;
  int64_t count, width;
  // For fetching ahead: where the rows in use end, and where those that are read next begin.
  const std::byte *end, *next;
};

// Of the keys so far: the largest score m, and the sum of e^(score - m). The values' sums with
// those weights follow, padded to whole vectors.
struct alignas(64) PartialAttention {
  float largest, total;

  float* sums() { return reinterpret_cast<float*>(this + 1); }
};

struct CacheAttentionRoutines {
  // As the panels of a Gemm, with zeros up to whole vectors. Keys become columns.
  void (*pack_keys)(const CacheRows&, float* to);
  void (*pack_values)(const CacheRows&, float* to);
  // The same two products, to the bit, for a few rows and straight from the cache, whose width is
  // whole vectors. Scores are written in whole vectors.
  void (*score_directly)(const CacheRows& keys, int64_t rows, const float* const* queries,
                         float* const* scores);
  void (*sum_directly)(const CacheRows& values, int64_t rows, const float* const* weights,
                       float* const* sums);
  // Turns `size` products, in whole vectors, into weights. Only [first, end) are seen; the mask may
  // be null.
  void (*weigh)(float* row, int64_t first, int64_t end, int64_t size, float scale,
                const float* mask, PartialAttention& to);
  void (*merge)(PartialAttention& whole, PartialAttention& part, int64_t width);
  // Zeros if nothing was seen.
  void (*finish)(PartialAttention& whole, int64_t width, float* to);
};
RABBET_ROUTINES(CacheAttentionRoutines, cache_attention)

}  // namespace rabbet::cpu
