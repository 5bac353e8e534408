// How a Projection's weights lie on a device, whatever the number of rows. A tile of 16 columns has
// a record for each span of 64 terms, and 32 lanes share a record as a tensor core wants it: lane l
// has 16 pairs of neighbouring terms. Pair p is of column l / 4 + 8 * (p % 2), and starts at term
// 8 * (p / 2) + 2 * (l % 4).
//
// A record is a plane for each part of the weights' bits, and then the factors. A lane's word of a
// plane has the first terms of some pairs in its low half, and their second terms in its high half;
// a float32 has a word to itself. The words of a lane come in vectors of up to four.
#pragma once

#include "ir/graph.h"

namespace rabbet::gpu {

struct SpanLayout {
  static constexpr int64_t kTile = 16, kSpan = 64, kLanes = 32, kPairs = 16;

  int64_t columns = 0, depth = 0;
  bool gated = false;  // A tile is then 8 columns of the first half, and their partners.

  // Floats of this type, or codes: weight = scale * (code - zero) + offset.
  DType dtype = DType::u8;
  const BlockFormat* format = nullptr;
  int64_t low_bits = 0, high_bits = 0, zero = 0;
  // So many terms share their factors. For each of the first 8 columns, a record has the scales and
  // then any offsets, of each such run, for that column and the one 8 further.
  int64_t run = kSpan, kinds = 0;
  DType factor_dtype = DType::f16;
  int64_t group = 0;                      // BlockMatMul's.
  std::array<uint64_t, 2> factor_keys{};  // Of the constants that bare codes take them from.

  int64_t tiles() const { return ceil_div(columns, kTile); }
  int64_t spans() const { return ceil_div(depth, kSpan); }
  // A plane of so many bits has as many words for each lane.
  int64_t code_words() const { return kLanes * (low_bits + high_bits); }
  int64_t factor_words() const {
    return kinds * (kSpan / run) * static_cast<int64_t>(size_of(factor_dtype)) / 2;
  }
  int64_t record_bytes() const { return 4 * (code_words() + kTile / 2 * factor_words()); }
  int64_t bytes() const { return tiles() * spans() * record_bytes(); }

  auto operator<=>(const SpanLayout&) const = default;
};

// Whether the weights of a BlockMatMul or a BlockGradient can lie so.
bool fits_spans(const Graph& graph, const Node& product);
// Of a Projection, or of a BlockGradient, which reads the same records. Floats become `halves`,
// unless that is float32.
SpanLayout span_layout(const Graph& graph, const Node& projection, DType halves);

}  // namespace rabbet::gpu
