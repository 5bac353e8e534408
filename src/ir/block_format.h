// How quantized weights lie in blocks of bytes. A format is one row of data, from which both the
// formula in blocks.h and a backend's packer work.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace rabbet {

// Some bits of one byte of a block.
struct BitRange {
  int64_t byte = 0, shift = 0, width = 0;

  int64_t mask() const { return (1 << width) - 1; }
};

// A whole number in two parts: low | high << low.width.
struct SplitNumber {
  BitRange low, high;
};

// Numbers of `width` bits, from byte `offset` on. Each `run` bytes hold that many consecutive
// numbers in their lowest bits, the next ones in the bits above, and so on.
struct BitField {
  int64_t offset = 0, width = 0, run = 1;

  // No bits if the field has no width.
  BitRange at(int64_t index) const;
};

// How a stored number is read: (number ^ flip) - zero. Two's complement flips the top bit.
struct Bias {
  int64_t zero = 0, flip = 0;
};

// With a code for each value, and a multiplier and a minimum for each `group` of values:
//   value = scale * multiplier * code + offset_sign * offset * minimum
// Factors that a format lacks are 1, and without an offset there is no second term.
struct BlockFormat {
  std::string_view name;
  int64_t values, bytes;  // Of one block.

  BitField low, high;  // The parts of the codes.
  Bias code_bias;
  std::span<const int8_t> levels;  // If not empty, a code is an index into these.

  std::optional<int64_t> scale, offset;  // The first bytes of two float16 numbers.
  int64_t offset_sign = 1;

  int64_t group = values;
  SplitNumber (*multiplier)(int64_t group) = nullptr;
  Bias multiplier_bias;
  SplitNumber (*minimum)(int64_t group) = nullptr;

  int64_t code_bits() const { return low.width + high.width; }
};

// By GGML's name, such as "Q4_K"; null if there is none.
const BlockFormat* find_block_format(std::string_view name);

// Codes alone, of 2, 4 or 8 bits. A byte holds one in its low bits or, if `packed`, all that fit.
const BlockFormat& bare_codes(int64_t bits, bool is_signed, bool packed);
// Packed codes without a sign, whose zero point is the middle of their range.
const BlockFormat& centered_codes(int64_t bits);

}  // namespace rabbet
