#include "backend/cpu/simd/block_products.h"

#include <cfloat>

#include "backend/cpu/simd/block_amx.h"
#include "backend/cpu/simd/block_dots.h"
#include "backend/cpu/simd/stream.h"
#include "backend/cpu/simd/tile.h"
#include "backend/cpu/simd/transpose.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

constexpr int kPanels = kBlockTilePanels;
// With a tile's panels, the dots of so many rows take half of the registers.
constexpr int kDotRows = kRegisters / 2 / kPanels;
constexpr int kBlockVectors = kBlockValues / kLanes;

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
    to.starts[group] = static_cast<int32_t>(kDotOrigin - total * unsigned_excess(layout));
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

// The dots of one group of a block. `codes(i, v)` gives quad i of panel v or, for floats, its code
// i.
template <Dot kDot, int kGroup, int kRows, int kWidth, class Codes>
HWY_INLINE void group_dots(F (&dots)[kRows][kWidth], const BlockFor<kDot>* x, int g,
                           const Codes& codes) {
  if constexpr (kDot == Dot::floats) {
    RABBET_UNROLL
    for (int i = 0; i < kRows * kWidth; ++i) dots[i / kWidth][i % kWidth] = hn::Zero(kF);
    const auto add = [&](int k) __attribute__((always_inline)) {
      F w[kWidth];
      RABBET_UNROLL
      for (int v = 0; v < kWidth; ++v) w[v] = codes(k, v);
      RABBET_UNROLL
      for (int i = 0; i < kRows * kWidth; ++i) {
        F dot = dots[i / kWidth][i % kWidth];
        add_product(dot, x[i / kWidth].values[k], w[i % kWidth]);
        dots[i / kWidth][i % kWidth] = dot;
      }
    };
    if constexpr (kRows == 1) {
      RABBET_UNROLL
      for (int k = 0; k < kGroup; ++k) add(g * kGroup + k);
    } else {
      _Pragma("GCC unroll 1") for (int k = 0; k < kGroup; ++k) add(g * kGroup + k);
    }
  } else {
    I wholes[kRows][kWidth];
    sum_group<kDot, kGroup / 4>(wholes, x, g * kGroup / 4, codes);
    RABBET_UNROLL
    for (int i = 0; i < kRows * kWidth; ++i)
      dots[i / kWidth][i % kWidth] = dot_as_float(wholes[i / kWidth][i % kWidth]);
  }
}

HWY_INLINE F scale_for(const RoundedBlock& x, F scale) { return scale * splat(x.step); }
HWY_INLINE F scale_for(const FloatBlock& /*x*/, F scale) { return scale; }

// kRows rows by whole panels. The sums are [kRows][panels].
template <int kRows, Dot kDot, int kBits, bool kLevels, int kGroup, Factors kFactors>
void stream_rows(const BlockLayout& shared, const std::byte* piece, int64_t panels,
                 const BlockRows& rows, F* to) {
  constexpr int kGroups = kBlockValues / kGroup;
  const BlockLayout layout = shared;
  const CodeReader<kBits, kLevels, takes_signed(kDot)> read(layout);
  const int64_t pitch = rows.pitch;
  InOrder stream{piece};
  for (int64_t panel = 0; panel < panels; ++panel) {
    const auto* x = reinterpret_cast<const BlockFor<kDot>*>(rows.blocks);
    F sums[kRows];
    RABBET_UNROLL
    for (F& sum : sums) sum = hn::Zero(kF);
    for (int64_t left = layout.depth; left > 0; left -= kPieceValues) {
      const BlockLayout::Planes& planes = left > kPieceValues ? shared.whole : shared.last;
      FactorReader<kFactors> read_factors(layout, planes, piece);
      const auto* block = reinterpret_cast<const Quads*>(piece + planes.codes * kLanes);
      for (int64_t b = 0, blocks = planes.blocks; b < blocks; ++b, x += pitch, block += kBits) {
        stream.reach(block + kBits);
        RABBET_UNROLL
        for (int g = 0; g < kGroups; ++g) {
          F dots[kRows][1];
          group_dots<kDot, kGroup>(dots, x, g, [&](int i, int) __attribute__((always_inline)) {
            if constexpr (kDot == Dot::floats) {
              return code_as_float(read(block, i / 4), i % 4);
            } else {
              return read(block, i);
            }
          });
          const GroupFactors factors = read_factors(b * kGroups + g);
          RABBET_UNROLL
          for (int r = 0; r < kRows; ++r) {
            sums[r] = with_group(sums[r], dots[r][0], scale_for(x[r], factors.scale),
                                 read_factors.subtracts(), x[r].sums[g], factors.offset);
          }
        }
      }
      piece = reinterpret_cast<const std::byte*>(block);
    }
    RABBET_UNROLL
    for (int r = 0; r < kRows; ++r) to[r * panels + panel] = sums[r];
  }
}

// Some rows by one unpacked piece of a tile's panels.
struct TileWork {
  const Quads* codes;
  const PieceFactors& factors;
  bool subtracts;
  BlockRows x;
  int64_t blocks, group;
  F* sums;  // [rows][panels]
  const std::byte* ahead;
  int64_t ahead_step;  // For each block.
};

template <Dot kDot, int kGroup>
HWY_INLINE void tile_dots(F (&dots)[kDotRows][kPanels], const BlockFor<kDot>* x, int g,
                          const Quads* block) {
#if HWY_ARCH_ARM
  if constexpr (kDot == Dot::floats) {
    const float* rows[kDotRows];
    RABBET_UNROLL
    for (int r = 0; r < kDotRows; ++r) {
      rows[r] = x[r].values;
      dots[r][0] = dots[r][1] = hn::Zero(kF);
    }
    const Quads* codes[] = {block + g * kGroup * kPanels};
    return add_lanes<Factor::floats>(dots, rows, g * kGroup * sizeof(float), kGroup / kLanes, codes,
                                     [] {});
  }
#endif
  group_dots<kDot, kGroup>(dots, x, g, [&](int i, int v) {
    if constexpr (kDot == Dot::floats) {
      return hn::BitCast(kF, as_integers(block[i * kPanels + v]));
    } else {
      return block[i * kPanels + v];
    }
  });
}

template <Dot kDot, int kGroup>
void tile_piece(const TileWork& shared) {
  constexpr int kGroups = kBlockValues / kGroup;
  const TileWork work = shared;
  const auto* x = reinterpret_cast<const BlockFor<kDot>*>(work.x.blocks);
  const Quads* block = work.codes;
  const std::byte *ahead = work.ahead, *end = ahead;
  for (int64_t b = 0; b < work.blocks; ++b, x += work.x.pitch) {
    for (end += work.ahead_step; ahead < end; ahead += kLineBytes) __builtin_prefetch(ahead, 0, 2);
    RABBET_UNROLL
    for (int g = 0; g < kGroups; ++g) {
      F dots[kDotRows][kPanels];
      tile_dots<kDot, kGroup>(dots, x, g, block);
      const auto& stored = work.factors[b * kGroups + g];
      const GroupFactors factors[] = {{stored[0].scale, stored[0].offset},
                                      {stored[1].scale, stored[1].offset}};
      const auto add = [&](bool subtracts) __attribute__((always_inline)) {
        RABBET_UNROLL
        for (int r = 0; r < kDotRows; ++r) {
          const F scales[] = {scale_for(x[r], factors[0].scale), scale_for(x[r], factors[1].scale)};
          const float x_sum = x[r].sums[g];
          RABBET_UNROLL
          for (int v = 0; v < kPanels; ++v) {
            F& sum = work.sums[r * kPanels + v];
            sum = with_group(sum, dots[r][v], scales[v], subtracts, x_sum, factors[v].offset);
          }
        }
      };
      work.subtracts ? add(true) : add(false);
      // GCC would hold the sums in registers, and spill the dots.
      if constexpr (kDot == Dot::floats || HWY_ARCH_ARM) asm volatile("" ::: "memory");
    }
    block += (kDot == Dot::floats ? kBlockValues : kBlockQuads) * kPanels;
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
struct CodeRoutines {
  using Stream = void (*)(const BlockLayout&, const std::byte*, int64_t, const BlockRows&, F*);
  Stream stream;
  Stream stream_tile;  // Of kDotRows rows; absent where unpacking is little of their time.
  void (*tile)(const TileWork&);
  void (*unpack)(const BlockLayout&, const Quads*, int64_t, Quads*);
  void (*unpack_signed)(const BlockLayout&, const Quads*, int64_t, Quads*);
};

template <int kRows, Dot kDot, int kBits, bool kLevels, int kGroup>
CodeRoutines::Stream stream_with(const BlockLayout& layout) {
  if constexpr (kDot != Dot::floats && kGroup == kBlockValues && kBits >= 4) {
    if (factors_of(layout) == Factors::half_scales)
      return stream_rows<kRows, kDot, kBits, kLevels, kGroup, Factors::half_scales>;
    if constexpr (kBits == 4 && !kLevels) {
      if (factors_of(layout) == Factors::float_scales)
        return stream_rows<kRows, kDot, kBits, kLevels, kGroup, Factors::float_scales>;
    }
  }
  return stream_rows<kRows, kDot, kBits, kLevels, kGroup, Factors::any>;
}

template <Dot kDot, int kBits, bool kLevels, int kGroup>
CodeRoutines routines_with(const BlockLayout& layout) {
  constexpr bool kSmall = HWY_ARCH_ARM && kDot == Dot::quads && kBits < 8 && !kLevels;
  CodeRoutines routines{
      stream_with<1, kSmall ? Dot::small_quads : kDot, kBits, kLevels, kGroup>(layout), nullptr,
      tile_piece<kDot, kGroup>, unpack_piece<kBits, kLevels, takes_signed(kDot)>,
      unpack_piece<kBits, kLevels, true>};
  if constexpr (kDot == Dot::quads && HWY_TARGET == HWY_AVX3)
    routines.stream_tile = stream_with<kDotRows, kDot, kBits, kLevels, kGroup>(layout);
  return routines;
}

template <int kBits, int kGroup, bool kLevels = false>
CodeRoutines routines_for(const BlockProduct& p) {
  if (!p.x.rounded) return routines_with<Dot::floats, kBits, kLevels, kGroup>(p.layout);
  if constexpr (HWY_TARGET != HWY_SSE4) {
    if (has_dot_products()) return routines_with<Dot::quads, kBits, kLevels, kGroup>(p.layout);
  }
  return routines_with<pairs_for(kLevels ? 8 : kBits), kBits, kLevels, kGroup>(p.layout);
}

// Only the pairs of bits and group that `block_layout` gives.
CodeRoutines routines_of(const BlockProduct& p) {
  const bool small = p.layout.group == kSmallestGroup;
  if (p.layout.levels != nullptr) return routines_for<4, 32, true>(p);
  switch (p.layout.bits) {
    case 2:
      return small ? routines_for<2, 16>(p) : routines_for<2, 32>(p);
    case 3:
      return routines_for<3, 16>(p);
    case 4:
      return small ? routines_for<4, 16>(p) : routines_for<4, 32>(p);
    case 5:
      return routines_for<5, 32>(p);
    case 6:
      return routines_for<6, 16>(p);
    default:
      return small ? routines_for<8, 16>(p) : routines_for<8, 32>(p);
  }
}

// Several rows take turns on each panel, while it is in the cache.
void stream_panels(const BlockProduct& p, int64_t panels) {
  const auto stream = routines_of(p).stream;
  const int64_t step = p.rows == 1 ? panels : 1, panel_bytes = p.layout.column_bytes() * kLanes;
  for (int64_t panel = 0; panel < panels; panel += step) {
    for (int64_t row = 0; row < p.rows; ++row)
      stream(p.layout, p.panels + panel * panel_bytes, step, p.x.from(row),
             reinterpret_cast<F*>(p.sums) + row * panels + panel);
  }
}

// How a piece is unpacked, and the tile that then takes so many rows of it.
struct TileChoice {
  decltype(CodeRoutines::unpack) unpack;
  decltype(CodeRoutines::tile) tile;
  int64_t rows = kDotRows;
  bool on_amx = false, zipped = false;
};

#if HWY_TARGET == HWY_AVX3
void amx_piece(const TileWork& work) {
  for (int64_t i = 0; i < work.blocks * work.ahead_step; i += kLineBytes)
    __builtin_prefetch(work.ahead + i, 0, 2);
  amx::add_blocks(work.sums, work.x, work.codes, work.factors, work.subtracts, work.blocks,
                  work.group);
}
#endif

TileChoice choose_tile(const BlockProduct& p) {
  const CodeRoutines routines = routines_of(p);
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
  F* const sums = reinterpret_cast<F*>(p.sums);
  if (const auto stream = p.rows <= kDotRows ? routines_of(p).stream_tile : nullptr)
    return stream(layout, p.panels, kPanels, p.x, sums);
  const TileChoice choice = choose_tile(p);
  const int64_t rows = round_up(p.rows, choice.rows), panel_bytes = layout.column_bytes() * kLanes;
  std::fill_n(p.sums, rows * kPanels * kLanes, 0.F);
  // The next panels arrive meanwhile.
  const std::byte* ahead = p.panels + kPanels * panel_bytes;
  const int64_t turns = layout.depth / kBlockValues * (rows / choice.rows);
  const int64_t ahead_step = ceil_div(kPanels * panel_bytes, turns);
  auto* const unpacked = reinterpret_cast<Quads*>(scratch);
  PieceFactors factors;
#if HWY_TARGET == HWY_AVX3
  if (choice.on_amx) amx::configure_for_groups(layout.group);
#endif
  for (int64_t i = 0; i < layout.pieces(); ++i) {
    const BlockLayout::Planes& planes = layout.piece(i);
    for (int v = 0; v < kPanels; ++v) {
      const std::byte* piece = p.panels + v * panel_bytes + i * layout.whole.end * kLanes;
      FactorReader<Factors::any> read_factors(layout, planes, piece);
      for (int64_t g = 0; g * layout.group < planes.blocks * kBlockValues; ++g)
        factors[g][v] = read_factors(g);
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
    for (int64_t row = 0; row < rows; row += choice.rows) {
      choice.tile({unpacked, factors, layout.subtracts(), p.x.from(row, i * kPieceBlocks),
                   planes.blocks, layout.group, sums + row * kPanels, ahead, ahead_step});
      ahead += planes.blocks * ahead_step;
    }
  }
#if HWY_TARGET == HWY_AVX3
  if (choice.on_amx) amx::release();
#endif
}

void decode_strip(const BlockLayout& layout, const std::byte* panels, int64_t height, int64_t first,
                  int64_t values, float* to) {
  static_assert(kStripValues % kPanel == 0);
  const auto unpack = routines_of({layout}).unpack_signed;
  const int64_t index = first / kPieceValues, start = first % kPieceValues;
  const BlockLayout::Planes& planes = layout.piece(index);
  const int64_t panel_bytes = layout.column_bytes() * kLanes,
                ahead = height * layout.column_bytes();
  const int64_t width = std::min(kPanel, values), blocks = values / kBlockValues;
  const std::byte* piece = panels + index * layout.whole.end * kLanes;
  for (int64_t row = 0; row < height; row += kLanes, piece += panel_bytes) {
    const std::byte* codes = piece + (planes.codes + start * layout.bits / 8) * kLanes;
    __builtin_prefetch(piece + ahead, 0, 2);
    for (int64_t i = 0; i < blocks * layout.bits * kVectorBytes; i += kLineBytes)
      __builtin_prefetch(codes + ahead + i, 0, 2);
    Quads quads[kStripValues / 4 * kPanels];
    unpack(layout, reinterpret_cast<const Quads*>(codes), blocks, quads);
    FactorReader<Factors::any> read_factors(layout, planes, piece);
    read_factors.start_at(start);
    for (int64_t k = 0, g = start / layout.group; k < values; ++g) {
      const GroupFactors factors = read_factors(g);
      const F offset = layout.subtracts() ? factors.offset : hn::Zero(kF);
      for (const int64_t end = k + layout.group; k < end; k += kLanes) {
        F square[kLanes];
        RABBET_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          const F code = code_as_float(quads[(k / 4 + i / 4) * kPanels], i % 4);
          square[i] = hn::MulSub(code, factors.scale, offset);
        }
        transpose_square(square);
        float* const corner = to + k / kPanel * kPanel * height + row * width + k % kPanel;
        RABBET_UNROLL
        for (int i = 0; i < kLanes; ++i) store(square[i], corner + i * width);
      }
    }
  }
}

}  // namespace

const BlockProducts kBlockProducts{
    .prepare = prepare_row, .stream = stream_panels, .tiles = tile_panels, .decode = decode_strip};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
