// What a kernel makes of its constants. It asks its Site for them.
#pragma once

#include <array>
#include <compare>
#include <functional>
#include <optional>

#include "backend/cpu/operand.h"
#include "backend/weight_cache.h"

namespace rabbet::cpu {

// All that a weight's bytes depend on: kernels with equal keys share them. It holds none of the
// inputs' extents, so that plans for other shapes share them too.
struct WeightKey {
  enum class Form : uint8_t {
    dense,         // A constant as it is, dense and aligned.
    table,         // The same, left in its file.
    per_column,    // A bias, the slopes of a PRelu, or the scale of halves.
    panels,        // Filters, floats times their scale or halves, for Gemm.
    depthwise,     // The same as [taps][channels].
    bf16_panels,   // As Bf16Product wants them.
    gains,         // For Winograd's outliers.
    recurrence,    // As CellStep wants it.
    blocks,        // Quantized weights, as a BlockLayout says.
    byte_filters,  // As ByteProduct wants them.
    byte_entries,  // One array of a Requantize.
    byte_range,    // No bytes: only whether all weights are small.
  };
  using Numbers = std::array<int64_t, 6>;

  Form form;
  std::array<std::optional<uint64_t>, 3> sources;  // The constants' keys.
  Numbers layout = {};
  int64_t bytes = 0;  // Site fills it in.

  bool operator==(const WeightKey&) const = default;
  uint64_t hash() const {
    uint64_t all = mix(static_cast<uint64_t>(form), static_cast<uint64_t>(bytes));
    for (const auto& source : sources) all = mix(all, source.value_or(0));
    for (const int64_t number : layout) all = mix(all, static_cast<uint64_t>(number));
    return all;
  }
};

inline std::optional<uint64_t> key_if_any(const Constant& constant) {
  return constant ? std::optional(constant.key()) : std::nullopt;
}

// Bytes derived from constants.
struct PackedWeight : Weight {
  std::shared_ptr<const void> memory;

  template <class T>
  const T* data() const {
    return static_cast<const T*>(memory.get());
  }
};

// What a kernel needs of a weight is here, so that refitting it touches no other memory.
struct HeldWeight {
  std::shared_ptr<const Weight> weight;
  uint64_t hash = 0;  // Of its key.
  const std::byte* data = nullptr;
};
using HeldWeights = SmallVector<HeldWeight, 2>;

// Some of a constant's elements: so many along each axis, from `starts` on.
struct Region {
  Dims starts;
  Shape shape;
};

// Moves a constant's elements into their packed form, and back. Several regions may move at once.
struct WeightPacker {
  using Unpack = std::function<void(const std::byte* packed, const Region&, const Tensor& to)>;

  Dims axes;  // Regions are cut along one of these, at multiples of four bytes.
  std::function<void(std::byte* packed, const Region&, const Constant::Strided& from)> pack;
  // It is kept in place of a file's copy, so it must hold no Constant. Empty if bits are lost.
  Unpack unpack;
  bool rounds = false;  // Unpacked floats may differ in their last bits.
  int64_t granule = 1;  // Regions start at multiples of this too, which is at most 16.
  std::function<void(std::byte* packed)> finish;  // If any, it follows the last region.
};

// A constant of which a run may read only a few rows.
struct LookupTable {
  Operand operand;             // Dense, but perhaps not aligned.
  const File* file = nullptr;  // If set, each row must be fetched from it.
};

}  // namespace rabbet::cpu
