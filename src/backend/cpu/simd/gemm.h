// The register tiles behind every float matrix product and convolution.
#pragma once

#include <limits>

#include "backend/cpu/isa.h"
#include "base/dtype.h"

namespace rabbet::cpu {

// With a panel's width, the sums of so many rows nearly fill the registers.
constexpr int64_t kTileRows = 6;
// A long sum is made in pieces of this depth, so that most products are added to something small.
constexpr int64_t kDepthPiece = 192;

struct Block;

// A tensor that lies as the results do, so many bytes from them.
struct Twin {
  enum class Kind : uint8_t {
    none,
    gate,  // A result is 0 unless 0 < twin < limit, as is the gradient through a ReLU.
    copy,  // It receives what goes into the activation.
  };
  Kind kind = Kind::none;
  float limit = std::numeric_limits<float>::quiet_NaN();  // NaN for none.
  int64_t shift = 0;
};

// What happens to a sum while it is in a register: + bias, + residual, PRelu, HardSwish, clamp,
// and a gate or any other function of one float.
struct Finish {
  const float* bias = nullptr;  // For each column; readable for a whole vector past the last.
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  const float* slopes = nullptr;  // Of negative sums; laid out as the bias. For Gemm alone.
  bool hard_swish = false;
  void (*activation)(const Block*, int64_t, int64_t) = nullptr;  // A Loop.
  Twin twin;

  // Whether sums pass through memory on the way to their place.
  bool takes_detour() const { return activation != nullptr || twin.kind == Twin::Kind::gate; }
  // For the columns from this one on.
  Finish from(int64_t column) const {
    const auto rest = [&](const float* row) { return row != nullptr ? row + column : nullptr; };
    return {rest(bias), low, high, rest(slopes), hard_swish, activation, twin};
  }
};

// Packed weights: floats, or float16 or bfloat16 that are widened as they are loaded.
struct PackedFloats {
  PackedFloats(const float* floats = nullptr)
      : data(floats) {}  // NOLINT(google-explicit-constructor)
  PackedFloats(const void* data, DType dtype, const float* scales)
      : data(data), dtype(dtype), scales(scales) {}

  bool is_narrow() const { return dtype != DType::f32; }
  int64_t element_bytes() const { return is_narrow() ? 2 : 4; }
  template <class T>
  const T* as() const {
    return static_cast<const T*>(data);
  }
  // So many elements on, where so many columns have passed.
  PackedFloats after(int64_t elements, int64_t columns) const {
    return {as<std::byte>() + elements * element_bytes(), dtype,
            scales != nullptr ? scales + columns : nullptr};
  }

  const void* data;
  DType dtype = DType::f32;
  // Of halves alone, which cannot hold their products with a scale. Laid out as a bias.
  const float* scales = nullptr;
};

// c[i][j] = finish(sum over k of a[i][offsets[k]] * b[k][j]), summed in an order that depends on
// `depth` alone.
struct FloatProduct {
  int64_t rows, columns, depth;
  const float* const* a;
  const int32_t* offsets;  // Null for 0, 1, 2...
  // Panels of `Gemm::panel` columns, each [depth][panel]. The last is only as many whole vectors
  // wide as it needs.
  PackedFloats b;
  float* const* c;
  const float* const* residual = nullptr;
  Finish finish;
  int64_t a_shift = 0, c_shift = 0;   // Added to each address in a, and in c and residual.
  int64_t b_before = 0, b_after = 0;  // Rows of each panel that are left out, around `depth`.
  // Memory to fetch meanwhile; by default, each panel fetches the next.
  const void* ahead = nullptr;
  int64_t ahead_bytes = 0;
  // Room for `depth` rows of one panel, where halves are widened once and not for each tile.
  float* widened = nullptr;
  int64_t run = 1;  // So many of the offsets at a time are consecutive.
};

struct Gemm {
  int64_t lanes, panel;
  void (*multiply)(const FloatProduct&);
};
RABBET_ROUTINES(Gemm, gemm)

// Estimates. A core does two vector multiply-adds a cycle, and starting and finishing a sum takes
// as long as a few of its products.
constexpr double kVectorProductsPerSecond = 5.4e9;
constexpr int64_t kSumOverhead = 6;

inline double multiply_seconds(double products) {
  return products / (kVectorProductsPerSecond * static_cast<double>(gemm().lanes));
}

}  // namespace rabbet::cpu
