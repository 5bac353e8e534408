#include "ir/blocks.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/watch.h"

namespace rabbet {
namespace {

// One number for each range, from uint8 blocks[N,B,bytes].
Value read_ranges(Value blocks, std::span<const BitRange> ranges) {
  Dims bytes, shifts, masks;
  for (const BitRange& range : ranges) {
    bytes.push_back(range.byte);
    shifts.push_back(range.shift);
    masks.push_back(range.mask());
  }
  const auto table = [&](const Dims& dims) { return integers(blocks.builder(), dims, DType::u8); };
  const Value picked =
      blocks.dim(2) == 1 ? blocks : gather(blocks, integers(blocks.builder(), bytes), 2);
  if (ranges[0].width == 8) return picked;
  return map(Opcode::shift_right, {picked, table(shifts)}) & table(masks);
}

// The first `count` numbers of each block, as [N,B,count] of `dtype`. They stay bytes for as long
// as they can, since a backend without the kernel folds each step for all weights.
Value read_numbers(Value blocks, int64_t count, const std::function<SplitNumber(int64_t)>& number,
                   Bias bias = {}, DType dtype = DType::f32) {
  std::vector<BitRange> lows, highs;
  Dims places;
  bool split = false;
  for (int64_t i = 0; i < count; ++i) {
    const auto [low, high] = number(i);
    lows.push_back(low);
    highs.push_back(high);
    places.push_back(1 << low.width);
    split = split || high.width > 0;
  }
  Value x = read_ranges(blocks, lows);
  if (split) x = x + read_ranges(blocks, highs) * integers(x.builder(), places, DType::u8);
  // The same as flipping the top bit, in operations that have vector loops.
  const auto flip = static_cast<double>(bias.flip);
  if (flip != 0) x = map(Opcode::bit_and, {x + flip, 2 * flip - 1});
  x = cast(x, dtype);
  return bias.zero != 0 ? x - static_cast<double>(bias.zero) : x;
}

// As float32 [N,B,1].
Value read_half(Value blocks, int64_t first) {
  const auto byte = [&](int64_t i) { return cast(slice(blocks, 2, first + i, 1), DType::i32); };
  return cast(bitcast(cast(byte(0) + byte(1) * 256, DType::u16), DType::f16), DType::f32);
}

// [N,B,groups,group]
Value block_values(const BlockFormat& format, Value blocks) {
  const int64_t groups = format.values / format.group;
  const auto code = [&](int64_t i) { return SplitNumber{format.low.at(i), format.high.at(i)}; };
  const DType dtype = format.levels.empty() ? DType::f32 : DType::i32;
  Value codes = read_numbers(blocks, format.values, code, format.code_bias, dtype);
  if (!format.levels.empty()) {
    const Dims levels(format.levels.begin(), format.levels.end());
    codes = gather(integers(blocks.builder(), levels, DType::f32), codes, 0);
  }
  const auto factor = [&](int64_t first, SplitNumber (*number)(int64_t), Bias bias) {
    Value x = read_half(blocks, first);
    if (number != nullptr) x = x * read_numbers(blocks, groups, number, bias);
    return unsqueeze(x, 3);
  };
  Value x = reshape(codes, {blocks.dim(0), blocks.dim(1), groups, format.group});
  if (format.scale) x = x * factor(*format.scale, format.multiplier, format.multiplier_bias);
  if (!format.offset) return x;
  return x + factor(*format.offset, format.minimum, {}) * static_cast<double>(format.offset_sign);
}

// x[rows,n] as [rows,groups,group], cut short or filled with zeros.
Value in_groups(Value x, int64_t groups, int64_t group) {
  return reshape(pad(x, {0, 0}, {0, groups * group - x.dim(1)}), {x.dim(0), groups, group});
}

Value first_of_rows(Value x, int64_t columns) {
  return slice(reshape(x, {x.dim(0), count(x.shape(), 1, x.rank())}), 1, 0, columns);
}

Value rounded_to_int8(Value x) {
  constexpr int64_t kBlock = BlockMatMul::kInt8Block;
  const Value blocks = in_groups(x, ceil_div(x.dim(1), kBlock), kBlock);
  const Value step = reduce(Reduce::Kind::max, abs(blocks), {2}) / 127;
  const Value divisor = maximum(step, std::numeric_limits<float>::min());
  return first_of_rows(map(Opcode::round, blocks / divisor) * step, x.dim(1));
}

Value as_matrix(Value x) { return reshape(x, {count(x.shape(), 0, x.rank() - 1), x.dim(-1)}); }

Value with_rows_of(Value matrix, Extents rows) {
  rows.push_back(matrix.dim(1));
  return reshape(matrix, std::move(rows));
}

// Packed bare codes, a byte for each.
Tensor unpack_codes(const Type& type, const BlockFormat& format, const Tensor& packed) {
  constexpr int kMostInAByte = 4, kBytes = 256;
  std::array<std::array<uint8_t, kMostInAByte>, kBytes> codes{};
  for (int byte = 0; byte < kBytes; ++byte) {
    for (int64_t i = 0; i < format.values; ++i) {
      const BitRange range = format.low.at(i);
      const int64_t number = (byte >> range.shift & range.mask()) ^ format.code_bias.flip;
      store(type.dtype, &codes[byte][i], {.whole = number - format.code_bias.zero});
    }
  }
  Tensor tensor(type.dtype, type.shape);
  const auto* from = static_cast<const uint8_t*>(packed.data());
  auto* to = static_cast<uint8_t*>(tensor.data());
  const int64_t size = type.size(), step = format.values;
  int64_t i = 0;
  Pace pace;
  for (; i + kMostInAByte <= size; i += step) {
    pace();
    std::memcpy(to + i, codes[*from++].data(), kMostInAByte);
  }
  for (; i < size; i += step) std::memcpy(to + i, codes[*from++].data(), std::min(step, size - i));
  return tensor;
}

}  // namespace

Value decode_blocks(const BlockWeights& w) {
  const BlockFormat& format = *w.format;
  const Value blocks =
      in_groups(cast(w.bytes, DType::u8), w.bytes.dim(1) / format.bytes, format.bytes);
  Value x = first_of_rows(block_values(format, blocks), w.depth);
  if (!w.scales) return x;
  x = in_groups(x, w.scales.dim(1), std::min(w.group, w.depth));
  if (w.zeros) x = x - unsqueeze(cast(w.zeros, DType::f32), 2);
  return first_of_rows(x * unsqueeze(cast(w.scales, DType::f32), 2), w.depth);
}

Value gather_blocks(const BlockWeights& w, Value indices) {
  BlockWeights rows = w;
  for (Value* part : {&rows.bytes, &rows.scales, &rows.zeros}) {
    if (*part) *part = gather(*part, reshape(indices, {indices.size()}), 0);
  }
  return with_rows_of(decode_blocks(rows), indices.shape());
}

Value block_matmul(Value x, const BlockWeights& w, bool int8) {
  if (x.dim(-1) != w.depth) fail("rows of {} cannot multiply weights of {}", x.dim(-1), w.depth);
  ValueList operands{x, w.bytes};
  if (w.scales) operands.push_back(w.scales);
  if (w.zeros) operands.push_back(w.zeros);
  return x.builder().add(BlockMatMul{w.format, w.group, int8}, operands)[0];
}

Constant from_blocks(const Type& type, const BlockFormat& format, const Constant& bytes) {
  const auto decode = [type, bytes, &format] {
    if (!format.scale) return unpack_codes(type, format, bytes.load());
    Builder builder;
    const Value blocks = reshape(builder.constant(bytes), {-1, format.bytes});
    return decode_blocks({&format, blocks, format.values}).constant().load().reshaped(type.shape);
  };
  return Constant::decoded(type, decode, format, bytes);
}

BlockWeights block_operands(const BlockMatMul& op, int64_t depth, std::span<const Value> operands) {
  const auto optional = [&](size_t i) { return i < operands.size() ? operands[i] : Value(); };
  return {op.format, operands[1], depth, optional(2), optional(3), op.group};
}

Value decode_and_multiply(const BlockMatMul& op, std::span<const Value> operands) {
  const Value x = operands[0];
  const Value w = decode_blocks(block_operands(op, x.dim(-1), operands));
  Value rows = cast(x, DType::f32);
  if (op.int8) rows = reshape(rounded_to_int8(as_matrix(rows)), x.shape());
  return cast(matmul(rows, transpose(w, {1, 0})), x.dtype());
}

}  // namespace rabbet
