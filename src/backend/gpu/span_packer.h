// Lays a Projection's weights out in records, some tiles at a time.
#pragma once

#include <mutex>

#include "backend/gpu/writer/span_layout.h"
#include "ir/slices.h"

namespace rabbet::gpu {

class SpanPacker {
 public:
  SpanPacker(const Graph& graph, const Node& projection, const SpanLayout& layout);

  // Fills `records` with those tiles. Safe from many threads.
  void pack(int64_t first, int64_t tiles, std::byte* records);

 private:
  // Where some bits of a weight come from, among whole blocks, and where they go in their record.
  struct Move {
    int32_t byte, shift, word, place;
  };
  // One column: its tile's records, and its number there.
  struct Line {
    uint32_t* records;
    int64_t number;
  };

  void pack_floats(const Line& line, const std::byte* row, DType dtype) const;
  void pack_codes(const Line& line, const uint8_t* row) const;
  void pack_own_factors(const Line& line, const uint8_t* row) const;
  void put_factor(const Line& line, int64_t kind, int64_t term, double value) const;

  SpanLayout layout_;
  int64_t record_words_;
  std::vector<Constant> constants_;  // The weights, and then any scales and zero points.
  // Made when first wanted, since they may hold a whole constant.
  std::vector<Slicer> operands_;
  std::once_flag sliced_;
  std::array<std::vector<Move>, 2> moves_;  // For each plane, over whole blocks and spans.
};

}  // namespace rabbet::gpu
