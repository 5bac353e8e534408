#include "ir/block_format.h"

#include <algorithm>

#include "base/error.h"

namespace rabbet {
namespace {

constexpr int8_t kNonlinearLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                       1,    13,   25,  38,  53,  69,  89,  113};

template <BitField kLow, BitField kHigh = BitField{}>
SplitNumber in_fields(int64_t group) {
  return {kLow.at(group), kHigh.at(group)};
}

// Q2_K has both numbers of a group in one byte.
template <int64_t kShift>
SplitNumber in_nibble(int64_t group) {
  return {{group, kShift, 4}};
}

// Q4_K and Q5_K have eight multipliers and then eight minima of six bits in twelve bytes. The first
// four of each kind have a byte each, whose top bits belong to the last four.
template <int64_t kKind>
SplitNumber in_twelve_bytes(int64_t group) {
  constexpr int64_t kOwn = 4 + 4 * kKind, kShared = 12;
  if (group < 4) return {{kOwn + group, 0, 6}};
  return {{kShared + group - 4, 4 * kKind, 4}, {kOwn + group - 4, 6, 2}};
}

// clang-format off
constexpr BlockFormat kBlockFormats[] = {
    {.name = "Q4_0", .values = 32, .bytes = 18, .low = {2, 4, 16}, .code_bias = {8}, .scale = 0},
    {.name = "Q4_1", .values = 32, .bytes = 20, .low = {4, 4, 16}, .scale = 0, .offset = 2},
    {.name = "Q5_0", .values = 32, .bytes = 22, .low = {6, 4, 16}, .high = {2, 1}, .code_bias = {16},
     .scale = 0},
    {.name = "Q5_1", .values = 32, .bytes = 24, .low = {8, 4, 16}, .high = {4, 1}, .scale = 0,
     .offset = 2},
    {.name = "Q8_0", .values = 32, .bytes = 34, .low = {2, 8}, .code_bias = {128, 128}, .scale = 0},
    {.name = "Q8_1", .values = 32, .bytes = 36, .low = {4, 8}, .code_bias = {128, 128}, .scale = 0},
    {.name = "Q2_K", .values = 256, .bytes = 84, .low = {16, 2, 32}, .scale = 80, .offset = 82,
     .offset_sign = -1, .group = 16, .multiplier = in_nibble<0>, .minimum = in_nibble<4>},
    {.name = "Q3_K", .values = 256, .bytes = 110, .low = {32, 2, 32}, .high = {0, 1, 32},
     .code_bias = {4}, .scale = 108, .group = 16,
     .multiplier = in_fields<BitField{96, 4, 8}, BitField{104, 2, 4}>, .multiplier_bias = {32}},
    {.name = "Q4_K", .values = 256, .bytes = 144, .low = {16, 4, 32}, .scale = 0, .offset = 2,
     .offset_sign = -1, .group = 32, .multiplier = in_twelve_bytes<0>,
     .minimum = in_twelve_bytes<1>},
    {.name = "Q5_K", .values = 256, .bytes = 176, .low = {48, 4, 32}, .high = {16, 1, 32},
     .scale = 0, .offset = 2, .offset_sign = -1, .group = 32, .multiplier = in_twelve_bytes<0>,
     .minimum = in_twelve_bytes<1>},
    {.name = "Q6_K", .values = 256, .bytes = 210, .low = {0, 4, 64}, .high = {128, 2, 32},
     .code_bias = {32}, .scale = 208, .group = 16, .multiplier = in_fields<BitField{192, 8}>,
     .multiplier_bias = {128, 128}},
    {.name = "IQ4_NL", .values = 32, .bytes = 18, .low = {2, 4, 16}, .levels = kNonlinearLevels,
     .scale = 0},
    {.name = "IQ4_XS", .values = 256, .bytes = 136, .low = {8, 4, 16}, .levels = kNonlinearLevels,
     .scale = 0, .group = 32, .multiplier = in_fields<BitField{4, 4}, BitField{2, 2}>,
     .multiplier_bias = {32}},
};
// clang-format on

constexpr BlockFormat bare(int64_t bits, bool is_signed, int64_t in_a_byte) {
  const int64_t half = is_signed ? 1 << (bits - 1) : 0;
  return {.name = "codes",
          .values = in_a_byte,
          .bytes = 1,
          .low = {0, bits},
          .code_bias = {half, half}};
}

constexpr BlockFormat kBareCodes[] = {
    bare(2, false, 1), bare(2, true, 1),  bare(2, false, 4), bare(2, true, 4),  bare(4, false, 1),
    bare(4, true, 1),  bare(4, false, 2), bare(4, true, 2),  bare(8, false, 1), bare(8, true, 1)};

constexpr BlockFormat centered(int64_t bits) {
  BlockFormat format = bare(bits, false, 8 / bits);
  format.code_bias.zero = 1 << (bits - 1);
  return format;
}

constexpr BlockFormat kCenteredCodes[] = {centered(2), centered(4), centered(8)};

}  // namespace

BitRange BitField::at(int64_t index) const {
  if (width == 0) return {};
  const int64_t layers = 8 / width, layer = index / run;
  return {offset + layer / layers * run + index % run, layer % layers * width, width};
}

const BlockFormat* find_block_format(std::string_view name) {
  const BlockFormat* found = std::ranges::find(kBlockFormats, name, &BlockFormat::name);
  return found != std::end(kBlockFormats) ? found : nullptr;
}

const BlockFormat& bare_codes(int64_t bits, bool is_signed, bool packed) {
  for (const BlockFormat& format : kBareCodes) {
    if (format.low.width == bits && (format.code_bias.flip != 0) == is_signed &&
        format.values == (packed ? 8 / bits : 1))
      return format;
  }
  refuse("weights of {} bits are not supported", bits);
}

const BlockFormat& centered_codes(int64_t bits) {
  for (const BlockFormat& format : kCenteredCodes) {
    if (format.low.width == bits) return format;
  }
  refuse("weights of {} bits are not supported", bits);
}

}  // namespace rabbet
