// The one form in which the CPU holds weights that are quantized in blocks, whatever their format:
//   value = scale * multiplier * (code - zero) - offset * minimum
//
// A panel has one column for each lane of a vector, and is cut along its depth into pieces. A piece
// holds its planes of factors, in vectors with one number for each column, and then its blocks. In
// a block a lane holds four consecutive codes, a *quad*, in its four bytes. Codes of 3, 5 or 6 bits
// have two planes. A plane of w bits has w vectors: quad q is in vector q % w, from bit q / w * w
// on.
#pragma once

#include "base/shape.h"
#include "ir/primitives.h"

namespace rabbet::cpu {

constexpr int64_t kBlockValues = BlockMatMul::kInt8Block, kBlockQuads = kBlockValues / 4;
// The largest block of any format, and few enough values to stay in the first cache when unpacked.
constexpr int64_t kPieceValues = 256, kPieceBlocks = kPieceValues / kBlockValues;
constexpr int64_t kSmallestGroup = 16, kMostPieceGroups = kPieceValues / kSmallestGroup;

// The width of the plane that holds a code's low bits.
constexpr int64_t low_plane_bits(int64_t bits) { return bits == 8 ? 8 : bits < 4 ? 2 : 4; }

struct BlockLayout {
  // Where the planes of a piece start, in bytes for each column. The scales come first.
  struct Planes {
    int64_t blocks, offsets, multipliers, minima, codes, end;
  };

  int64_t depth;  // Whole blocks.
  int64_t bits, zero;
  const int8_t* levels = nullptr;  // If set, a code of four bits is an index into these.
  int64_t group;                   // 16 or 32 values share a multiplier and a minimum,
  int64_t span;                    // and so many, a power of two, share a scale and an offset.
  int64_t scale_bytes = 2;         // Those two are float16 or float32.
  // An absent offset is the scale, and other absent factors are 1. Multipliers and minima are int8.
  bool has_offsets = false, has_multipliers = false, has_minima = false;
  bool in_nibbles = false;  // A multiplier and a minimum share a byte, in that order.
  Planes whole = {}, last = {};

  bool subtracts() const { return has_offsets || has_minima; }
  // Of a code as a product sees it.
  int64_t product_bits() const { return levels != nullptr ? 8 : bits; }
  int64_t pieces() const { return ceil_div(depth, kPieceValues); }
  const Planes& piece(int64_t i) const { return i + 1 < pieces() ? whole : last; }
  int64_t column_bytes() const { return (pieces() - 1) * whole.end + last.end; }

  Planes planes_for(int64_t values) const {
    const int64_t scales = ceil_div(values, span) * scale_bytes, groups = values / group;
    Planes planes{.blocks = values / kBlockValues, .offsets = scales};
    planes.multipliers = planes.offsets + (has_offsets ? scales : 0);
    planes.minima = planes.multipliers + (has_multipliers && !in_nibbles ? groups : 0);
    planes.codes = round_up(planes.minima + (has_minima ? groups : 0), 4);
    planes.end = planes.codes + values * bits / 8;
    return planes;
  }
};

}  // namespace rabbet::cpu
