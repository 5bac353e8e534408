#include "backend/cpu/simd/block_products.h"

#include <cfloat>

#include "backend/cpu/simd/block_amx.h"
#include "backend/cpu/simd/block_dots.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

constexpr int kPanels = kBlockTilePanels;
// With a tile's panels, the dots of so many rows take half of the registers.
constexpr int kDotRows = kRegisters / 2 / kPanels;
constexpr int kBlockVectors = kBlockValues / kLanes;
constexpr int64_t kLine = 64;
// Memory answers within the time that so many bytes take.
constexpr int64_t kStreamAhead = 2048;

void prepare_block(const BlockLayout& layout, const F (&x)[kBlockVectors], RoundedBlock& to) {
  // As integers, so that a NaN is the largest.
  I largest = hn::Zero(kI);
  for (const F v : x) largest = hn::Max(largest, hn::BitCast(kI, hn::Abs(v)));
  const F step = hn::BitCast(kF, hn::MaxOfLanes(kI, largest)) / splat(127);
  const F divisor = at_least(splat(FLT_MIN), step);
  to.step = hn::GetLane(step);
  I sum = hn::Zero(kI);
  for (int64_t i = 0, group = 0; i < kBlockVectors; ++i) {
    const I codes = nearest(x[i] / divisor);
    hn::StoreU(hn::DemoteTo(kLaneBytes, codes), kLaneBytes, to.codes + i * kLanes);
    sum += codes;
    if ((i + 1) * kLanes < (group + 1) * layout.group) continue;
    const uint32_t total = hn::GetLane(hn::SumOfLanes(kI, sum));
    to.starts[group] = static_cast<int32_t>(total * -unsigned_excess(layout));
    to.sums[group++] = static_cast<float>(static_cast<int32_t>(total)) * to.step;
    sum = hn::Zero(kI);
  }
}

void prepare_block(const BlockLayout& layout, const F (&x)[kBlockVectors], FloatBlock& to) {
  F sum = hn::Zero(kF);
  for (int64_t i = 0, group = 0; i < kBlockVectors; ++i) {
    store(x[i], to.values + i * kLanes);
    sum += x[i];
    if (!layout.subtracts() || (i + 1) * kLanes < (group + 1) * layout.group) continue;
    to.sums[group++] = hn::GetLane(hn::SumOfLanes(kF, sum));
    sum = hn::Zero(kF);
  }
}

void prepare_row(const BlockLayout& layout, const float* from, int64_t size, BlockRows to) {
  for (int64_t first = 0; first < size; first += kBlockValues) {
    F x[kBlockVectors];
    RABBET_UNROLL
    for (int i = 0; i < kBlockVectors; ++i) {
      const int64_t at = first + i * kLanes;
      x[i] = at < size ? load(from + at, size - at) : hn::Zero(kF);
    }
    std::byte* block = to.at(0, first / kBlockValues);
    if (to.rounded) {
      prepare_block(layout, x, *reinterpret_cast<RoundedBlock*>(block));
    } else {
      prepare_block(layout, x, *reinterpret_cast<FloatBlock*>(block));
    }
  }
}

template <Dot kDot>
using BlockFor = std::conditional_t<kDot == Dot::floats, FloatBlock, RoundedBlock>;

// Some rows by one piece of some panels.
struct PieceWork {
  const BlockLayout& layout;
  const Quads* codes;
  const GroupFactors* factors;  // For each panel.
  BlockRows x;
  int64_t blocks;
  F* sums;  // [rows][panels]
  const std::byte* ahead;
  int64_t ahead_step;  // For each block.
};
using PieceRoutine = void (*)(const PieceWork&);

template <int kRows, int kWidth>
HWY_INLINE void subtract_offsets(const PieceWork& work) {
  F sums[kRows * kWidth];
  RABBET_UNROLL
  for (int i = 0; i < kRows * kWidth; ++i) sums[i] = work.sums[i];
  const int64_t pitch = work.x.block_bytes(), halves = kBlockValues == work.layout.group ? 0 : 1;
  const int64_t member = work.x.rounded ? offsetof(RoundedBlock, sums) : offsetof(FloatBlock, sums);
  for (int64_t g = 0; g < work.blocks << halves; ++g) {
    const std::byte* x = work.x.at(0, g >> halves) + member + (g & halves) * sizeof(float);
    RABBET_UNROLL
    for (int i = 0; i < kRows * kWidth; ++i) {
      const F total = splat(*reinterpret_cast<const float*>(x + i / kWidth * pitch));
      sums[i] = hn::NegMulAdd(total, work.factors[i % kWidth].offsets[g], sums[i]);
    }
  }
  RABBET_UNROLL
  for (int i = 0; i < kRows * kWidth; ++i) work.sums[i] = sums[i];
}

// `codes(q, v)` gives quad q of panel v.
template <Dot kDot, int kGroup, int kRows, int kWidth, class Codes>
HWY_INLINE void add_block(F* sums, const RoundedBlock* x, const GroupFactors* factors,
                          int64_t block, const Codes& codes) {
  constexpr int kGroups = kBlockValues / kGroup;
  RABBET_UNROLL
  for (int g = 0; g < kGroups; ++g) {
    I dots[kRows][kWidth];
    sum_group<kDot, kGroup / 4>(dots, x, g * kGroup / 4, codes);
    F scales[kWidth];
    RABBET_UNROLL
    for (int v = 0; v < kWidth; ++v) scales[v] = factors[v].scales[block * kGroups + g];
    RABBET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const F step = splat(x[r].step);
      RABBET_UNROLL
      for (int v = 0; v < kWidth; ++v) {
        F& sum = sums[r * kWidth + v];
        sum = hn::MulAdd(hn::ConvertTo(kF, dots[r][v]), scales[v] * step, sum);
      }
    }
  }
}

// `codes(k, v)` gives code k of panel v.
template <int kGroup, int kRows, int kWidth, class Codes>
HWY_INLINE void add_float_block(F* sums, const FloatBlock* x, const GroupFactors* factors,
                                int64_t block, const Codes& codes) {
  constexpr int kGroups = kBlockValues / kGroup;
  RABBET_UNROLL
  for (int g = 0; g < kGroups; ++g) {
    F dots[kRows * kWidth];
    RABBET_UNROLL
    for (F& dot : dots) dot = hn::Zero(kF);
    const auto add = [&](int k) __attribute__((always_inline)) {
      F w[kWidth];
      RABBET_UNROLL
      for (int v = 0; v < kWidth; ++v) w[v] = codes(k, v);
      RABBET_UNROLL
      for (int i = 0; i < kRows * kWidth; ++i) {
        F dot = dots[i];
        add_product(dot, x[i / kWidth].values[k], w[i % kWidth]);
        dots[i] = dot;
      }
    };
    if constexpr (kRows == 1) {
      RABBET_UNROLL
      for (int k = 0; k < kGroup; ++k) add(g * kGroup + k);
    } else {
      _Pragma("GCC unroll 2") for (int k = 0; k < kGroup; ++k) add(g * kGroup + k);
    }
    RABBET_UNROLL
    for (int i = 0; i < kRows * kWidth; ++i)
      sums[i] = hn::MulAdd(dots[i], factors[i % kWidth].scales[block * kGroups + g], sums[i]);
  }
}

template <Dot kDot, int kBits, bool kLevels, int kGroup>
void stream_piece(const PieceWork& shared) {
  const PieceWork work = shared;
  const CodeReader<kBits, kLevels, takes_signed(kDot)> read(work.layout);
  const auto* x = reinterpret_cast<const BlockFor<kDot>*>(work.x.blocks);
  F sum = *work.sums;
  for (int64_t b = 0; b < work.blocks; ++b, x += work.x.pitch) {
    // Two vectors more cover the block's share of the factors.
    RABBET_UNROLL
    for (int64_t i = 0; i < (kBits + 2) * kVectorBytes; i += kLine)
      __builtin_prefetch(work.ahead + b * work.ahead_step + i, 0, 2);
    const Quads* block = work.codes + b * kBits;
    if constexpr (kDot == Dot::floats) {
      add_float_block<kGroup, 1, 1>(&sum, x, work.factors, b,
                                    [&](int k, int) __attribute__((always_inline)) {
                                      return code_as_float(read(block, k / 4), k % 4);
                                    });
    } else {
      add_block<kDot, kGroup, 1, 1>(&sum, x, work.factors, b,
                                    [&](int q, int)
                                        __attribute__((always_inline)) { return read(block, q); });
    }
  }
  *work.sums = sum;
}

template <Dot kDot, int kGroup>
void tile_piece(const PieceWork& shared) {
  const PieceWork work = shared;
  const auto* x = reinterpret_cast<const BlockFor<kDot>*>(work.x.blocks);
  const std::byte *ahead = work.ahead, *end = ahead;
  for (int64_t b = 0; b < work.blocks; ++b, x += work.x.pitch) {
    for (end += work.ahead_step; ahead < end; ahead += kLine) __builtin_prefetch(ahead, 0, 2);
    if constexpr (kDot == Dot::floats) {
      const F* block = reinterpret_cast<const F*>(work.codes) + b * kBlockValues * kPanels;
      add_float_block<kGroup, kDotRows, kPanels>(
          work.sums, x, work.factors, b, [&](int k, int v) { return block[k * kPanels + v]; });
    } else {
      const Quads* block = work.codes + b * kBlockQuads * kPanels;
      add_block<kDot, kGroup, kDotRows, kPanels>(
          work.sums, x, work.factors, b, [&](int q, int v) { return block[q * kPanels + v]; });
    }
  }
}

// One panel's quads, to every kPanels'th vector.
template <int kBits, bool kLevels, bool kSigned>
void unpack_piece(const BlockLayout& layout, const Quads* from, int64_t blocks, Quads* to) {
  const CodeReader<kBits, kLevels, kSigned> read(layout);
  for (int64_t b = 0; b < blocks; ++b, from += kBits, to += kBlockQuads * kPanels) {
    Quads quads[kBlockQuads];
    RABBET_UNROLL
    for (int q = 0; q < kBlockQuads; ++q) quads[q] = read(from, q);
    RABBET_UNROLL
    for (int q = 0; q < kBlockQuads; ++q) to[q * kPanels] = quads[q];
  }
}

// In place, from the last on.
void widen_quads(Quads* quads, int64_t count) {
  for (int64_t q = count; q-- > 0;) {
    RABBET_UNROLL
    for (int v = 0; v < kPanels; ++v) {
      const Quads four = quads[q * kPanels + v];
      RABBET_UNROLL
      for (int i = 0; i < 4; ++i)
        quads[(4 * q + i) * kPanels + v] = as_quads(code_as_float(four, i));
    }
  }
}

// The routines for one way to multiply one form of codes.
struct PieceRoutines {
  PieceRoutine stream, tile;
  void (*unpack)(const BlockLayout&, const Quads*, int64_t, Quads*);
  void (*unpack_signed)(const BlockLayout&, const Quads*, int64_t, Quads*);
};

template <Dot kDot, int kBits, bool kLevels, int kGroup>
constexpr PieceRoutines kPieceRoutines{
    stream_piece<kDot, kBits, kLevels, kGroup>, tile_piece<kDot, kGroup>,
    unpack_piece<kBits, kLevels, takes_signed(kDot)>, unpack_piece<kBits, kLevels, true>};

template <int kBits, int kGroup, bool kLevels = false>
const PieceRoutines& routines_for(bool rounded) {
  if (!rounded) return kPieceRoutines<Dot::floats, kBits, kLevels, kGroup>;
  if constexpr (HWY_TARGET != HWY_SSE4) {
    if (has_dot_products()) return kPieceRoutines<Dot::quads, kBits, kLevels, kGroup>;
  }
  return kPieceRoutines<pairs_for(kLevels ? 8 : kBits), kBits, kLevels, kGroup>;
}

// Only the pairs of bits and group that `block_layout` gives.
const PieceRoutines& routines_of(const BlockProduct& p) {
  const bool small = p.layout.group == kSmallestGroup, rounded = p.x.rounded;
  if (p.layout.levels != nullptr) return routines_for<4, 32, true>(rounded);
  switch (p.layout.bits) {
    case 2:
      return small ? routines_for<2, 16>(rounded) : routines_for<2, 32>(rounded);
    case 3:
      return routines_for<3, 16>(rounded);
    case 4:
      return small ? routines_for<4, 16>(rounded) : routines_for<4, 32>(rounded);
    case 5:
      return routines_for<5, 32>(rounded);
    case 6:
      return routines_for<6, 16>(rounded);
    default:
      return small ? routines_for<8, 16>(rounded) : routines_for<8, 32>(rounded);
  }
}

BlockRows rows_from(const BlockRows& x, int64_t row, int64_t piece) {
  return {x.at(row, piece * kPieceBlocks), x.pitch, x.rounded};
}

void stream_panels(const BlockProduct& p, int64_t panels) {
  const BlockLayout& layout = p.layout;
  const PieceRoutine routine = routines_of(p).stream;
  const std::byte* piece = p.panels;
  F* const sums = reinterpret_cast<F*>(p.sums);
  std::fill_n(p.sums, p.rows * panels * kLanes, 0.F);
  const int64_t pieces = layout.pieces(), ahead_step = layout.whole.end * kLanes / kPieceBlocks;
  GroupFactors factors;
  for (int64_t panel = 0; panel < panels; ++panel) {
    for (int64_t i = 0; i < pieces; ++i) {
      const BlockLayout::Planes& planes = layout.piece(i);
      read_factors(layout, planes, piece, factors);
      const auto* codes = reinterpret_cast<const Quads*>(piece + planes.codes * kLanes);
      for (int64_t row = 0; row < p.rows; ++row) {
        const PieceWork work{layout,
                             codes,
                             &factors,
                             rows_from(p.x, row, i),
                             planes.blocks,
                             sums + row * panels + panel,
                             piece + kStreamAhead,
                             ahead_step};
        if (layout.subtracts()) subtract_offsets<1, 1>(work);
        routine(work);
      }
      piece += planes.end * kLanes;
    }
  }
}

// How a piece is unpacked, and the tile that then takes so many rows of it.
struct TileChoice {
  decltype(PieceRoutines::unpack) unpack;
  PieceRoutine tile;
  int64_t rows = kDotRows;
  bool on_amx = false, zipped = false;
};

#if HWY_TARGET == HWY_AVX3
void amx_piece(const PieceWork& work) {
  for (int64_t i = 0; i < work.blocks * work.ahead_step; i += kLine)
    __builtin_prefetch(work.ahead + i, 0, 2);
  amx::add_blocks(work.sums, work.x, work.codes, work.factors, work.blocks, work.layout.group);
}
#endif

TileChoice choose_tile(const BlockProduct& p) {
  const PieceRoutines& routines = routines_of(p);
#if HWY_TARGET == HWY_AVX3
  if (p.x.rounded && p.rows > kDotRows && has_amx())
    return {routines.unpack_signed, amx_piece, amx::kSide, true};
#elif HWY_ARCH_ARM
  if (p.x.rounded && has_matrix_products()) {
    const bool small = p.layout.group == kSmallestGroup;
    return {routines.unpack, small ? tile_piece<Dot::squares, 16> : tile_piece<Dot::squares, 32>,
            kDotRows, false, true};
  }
#endif
  return {routines.unpack, routines.tile};
}

void tile_panels(const BlockProduct& p, std::byte* scratch) {
  const BlockLayout& layout = p.layout;
  const TileChoice choice = choose_tile(p);
  const int64_t rows = round_up(p.rows, choice.rows), panel_bytes = layout.column_bytes() * kLanes;
  F* const sums = reinterpret_cast<F*>(p.sums);
  std::fill_n(p.sums, rows * kPanels * kLanes, 0.F);
  // The next panels arrive meanwhile.
  const std::byte* ahead = p.panels + kPanels * panel_bytes;
  const int64_t turns = layout.depth / kBlockValues * (rows / choice.rows);
  const int64_t ahead_step = ceil_div(kPanels * panel_bytes, turns);
  auto* const unpacked = reinterpret_cast<Quads*>(scratch);
  GroupFactors factors[kPanels];
#if HWY_TARGET == HWY_AVX3
  if (choice.on_amx) amx::configure_for_groups(layout.group);
#endif
  for (int64_t i = 0; i < layout.pieces(); ++i) {
    const BlockLayout::Planes& planes = layout.piece(i);
    for (int v = 0; v < kPanels; ++v) {
      const std::byte* piece = p.panels + v * panel_bytes + i * layout.whole.end * kLanes;
      read_factors(layout, planes, piece, factors[v]);
      choice.unpack(layout, reinterpret_cast<const Quads*>(piece + planes.codes * kLanes),
                    planes.blocks, unpacked + v);
    }
    const int64_t quads = planes.blocks * kBlockQuads;
    if (!p.x.rounded) widen_quads(unpacked, quads);
#if HWY_ARCH_ARM
    for (int64_t q = 0; choice.zipped && q < quads; q += 2) {
      for (int v = 0; v < kPanels; ++v)
        zip_for_squares(unpacked[q * kPanels + v], unpacked[(q + 1) * kPanels + v]);
    }
#endif
    const auto work_from = [&](int64_t row) {
      return PieceWork{
          layout, unpacked,  factors, rows_from(p.x, row, i), planes.blocks, sums + row * kPanels,
          ahead,  ahead_step};
    };
    for (int64_t row = 0; row < rows; row += choice.rows) {
      for (int64_t r = 0; layout.subtracts() && r < choice.rows; r += kDotRows)
        subtract_offsets<kDotRows, kPanels>(work_from(row + r));
      choice.tile(work_from(row));
      ahead += planes.blocks * ahead_step;
    }
  }
#if HWY_TARGET == HWY_AVX3
  if (choice.on_amx) amx::release();
#endif
}

}  // namespace

const BlockProducts kBlockProducts{
    .prepare = prepare_row, .stream = stream_panels, .tiles = tile_panels};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
