// Products of bfloat16 numbers with float32 sums: on AMX, AVX-512 BF16 and Arm's BF16. Only a set
// with those instructions has these routines.
#pragma once

#include <limits>
#include <optional>

#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

// A tile has so many rows and columns of sums, and takes so many terms in one step. A panel is two
// tiles wide.
constexpr int64_t kBf16Side = 16, kBf16Step = 32, kBf16Panel = 2 * kBf16Side;
// So many terms of a column lie side by side in a panel.
#ifdef __aarch64__
constexpr int64_t kBf16Group = 4;
#else
constexpr int64_t kBf16Group = 2;
#endif
// A depth is padded with zeros to a multiple of this at least.
constexpr int64_t kBf16Terms = 8;
constexpr int64_t kMostBf16Rows = 512;  // Of one product.

// What happens to a sum: * scale + bias + residual, PRelu or a gate, clamp.
struct Bf16Finish {
  // For each column, or null; readable for a whole vector past the last.
  const float *scales = nullptr, *bias = nullptr, *slopes = nullptr;
  std::optional<Opcode> gate;  // One that `is_gated`.
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  int64_t residual_size = sizeof(float), size = sizeof(float);  // Float32 or bfloat16.
};

// c[i][first + j] = finish(sum over k of a[i][k] * b[k][j]), summed in an order that depends on
// `depth` and `step` alone.
struct Bf16Product {
  int64_t rows, columns;
  int64_t depth;  // Zeros included, as far as the steps need them.
  const std::byte* const* a;
  // For AMX: most rows lie so many bytes apart, and a tile may read 15 that follow any.
  int64_t pitch;
  // A step takes so many terms, which lie so many elements from the row's address. Null for
  // consecutive ones. It is even and at most kBf16Step for AMX, and else a multiple of kBf16Terms.
  int64_t step = kBf16Step;
  const int32_t* offsets = nullptr;
  // Panels of [height / kBf16Group][kBf16Panel][kBf16Group]. The last may be one tile wide.
  const uint16_t* b;
  int64_t height;
  std::byte* const* c;
  const std::byte* const* residual = nullptr;
  int64_t first = 0;  // Also in the residual, and in the arrays of `finish`.
  Bf16Finish finish;
  bool fetches = false;  // Each panel asks for the next.
};

// Rows of float32 or bfloat16, each in `runs` of `run` elements.
struct Bf16Rows {
  int64_t rows;
  const std::byte* const* from;
  int64_t size, run;
  int64_t runs = 1;
  const int32_t* offsets = nullptr;  // Of the runs, if there are several.
  int64_t shift = 0;                 // Added to each of those.
  // If there are scales for each row, its one run becomes clamp(x * scales + bias).
  const float* const* scales = nullptr;
  const Finish* finish = nullptr;
};

struct Bf16Products {
  void (*multiply)(const Bf16Product&);
  // Writes each row's runs together as bfloat16, and zeros up to `height`. A vector more may be
  // written after the last.
  void (*line_up)(const Bf16Rows& rows, Block to, int64_t height);
  // To consecutive bfloat16, from elements of `size` bytes with any steps.
  void (*narrow)(Block to, Block from, int64_t rows, int64_t columns, int64_t size);
  // The same from pixels of three channels to consecutive ones of four, whose last is zero.
  void (*pad_pixels)(uint16_t* to, Block from, int64_t pixels, int64_t size);
  // Interleaves kBf16Group rows of bfloat16. Those after the first `rows` are zeros.
  void (*interleave)(uint16_t* to, Block from, int64_t rows, int64_t columns);
  // Rounds a dense matrix. What is nearly a tie goes the way that keeps its column's sum.
  void (*round_balanced)(uint16_t* to, const float* from, int64_t rows, int64_t columns);
};
RABBET_ROUTINES(Bf16Products, bf16_products)

}  // namespace rabbet::cpu
