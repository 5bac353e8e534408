// Vector routines that reduce or normalize a matrix of floats, along its rows or down its columns.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/isa.h"

namespace rabbet::cpu {

struct Floats {
  const float* data;
  int64_t rows, columns, pitch;
};

// Floats or signed integers, of 32 or 64 bits.
struct Numbers {
  const void* data;
  int64_t rows, columns, pitch;
};
struct Search {
  bool wide, real;  // Of its numbers.
  bool largest, last;
};

enum class Fold : uint8_t { sum, product, max, min };
constexpr size_t kFoldCount = 4;
enum class Normal : uint8_t { softmax, log_softmax, layer, rms };

struct Reductions {
  // Folds each row, or each column, into its entry of `totals`. A NaN gives NaN.
  void (*fold_rows)(Fold fold, Floats x, float* totals);
  void (*fold_columns)(Fold fold, Floats x, float* totals);
  // Where each row, or each column, has its extreme. NaN counts as the largest.
  void (*find_in_rows)(Search search, Numbers x, int64_t* positions);
  void (*find_in_columns)(Search search, Numbers x, int64_t* positions);

  // Writes dense rows.
  void (*normalize_rows)(Normal normal, float epsilon, Floats x, float* y);
  // For columns it takes steps: the shifts are their maxima or means, to the totals is added the
  // spread around those, the totals become scales, and then any rows are normalized by both.
  void (*divide)(float* totals, int64_t n, int64_t terms);
  void (*spread_of_columns)(Normal normal, Floats x, const float* shifts, float* totals);
  void (*scales_of)(Normal normal, float epsilon, int64_t terms, float* totals, int64_t n);
  void (*normalize_columns)(Normal normal, Floats x, const float* shifts, const float* scales,
                            float* y);
};
RABBET_ROUTINES(Reductions, reductions)

}  // namespace rabbet::cpu
