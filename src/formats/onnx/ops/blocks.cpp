// ONNX Runtime's operators over weights that are quantized in blocks.
#include "ir/blocks.h"

#include <algorithm>

#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/checks.h"
#include "ops/quantized.h"

namespace rabbet::onnx {
namespace {

// MatMulNBits' `accuracy_level` that lets activations be rounded to int8.
constexpr int64_t kInt8Accuracy = 4;

int64_t code_bits(const Call& call) {
  const int64_t bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    refuse("attribute 'bits' is {}, which is not 2, 4 or 8", bits);
  return bits;
}

// Writers give MatMulNBits' operands one, two or three axes.
Value as_rows(Value x, int64_t rows, int64_t columns, std::string_view what) {
  if (x.size() != checked_mul(rows, columns))
    fail("{} must hold {} rows of {} elements, but is {}", what, rows, columns, text(x.type()));
  return reshape(x, {rows, columns});
}

BlockWeights few_bit_weights(const Call& call) {
  const int64_t n = call.integer("N"), k = positive(call.integer("K"), "K"), bits = code_bits(call);
  const int64_t block = positive(call.integer("block_size"), "block_size"), in_a_byte = 8 / bits;
  if (block % in_a_byte != 0)
    fail("a block of {} numbers of {} bits is no whole bytes", block, bits);
  if (call[1].dtype() != DType::u8) fail("B must be uint8, but is {}", text(call[1].type()));
  const int64_t blocks = (k - 1) / block + 1;
  Value zeros = call.optional(3);
  if (zeros && is_float(zeros.dtype())) {
    zeros = as_rows(zeros, n, blocks, "zero_points");
  } else if (zeros) {
    if (zeros.dtype() != DType::u8)
      refuse("zero points of {} are not supported", name_of(zeros.dtype()));
    const Value packed = as_rows(zeros, n, ceil_div(blocks, in_a_byte), "zero_points");
    zeros = slice(unpack_bits(packed, bits), 1, 0, blocks);
  }
  return {.format = zeros ? &bare_codes(bits, false, true) : &centered_codes(bits),
          .bytes = as_rows(call[1], n, checked_mul(blocks, block / in_a_byte), "B"),
          .depth = k,
          .scales = as_rows(call[2], n, blocks, "scales"),
          .zeros = zeros,
          .group = block};
}

Results matmul_few_bits(const Call& call) {
  call.without(4, "g_idx");
  if (call.integer("weight_prepacked", 0) != 0)
    refuse("attribute 'weight_prepacked' is set, so B is laid out for one GPU");
  const Value x = call[0];
  expect_min_rank(x, 1, "A");
  const int64_t n = call.integer("N");
  if (n < 0) fail("N is {}, which is negative", n);
  const Value bias = call.optional(5);
  if (bias) expect_size(bias.size(), n, "the bias");
  // An empty B stands for a projection that is left out.
  Extents shape = x.shape();
  shape.back() = n;
  const bool int8 = call.integer("accuracy_level", 0) == kInt8Accuracy;
  const Value y = call[1].size() == 0 ? full(call.builder, x.dtype(), shape, 0)
                                      : block_matmul(x, few_bit_weights(call), int8);
  return bias ? y + reshape(bias, {n}) : y;
}

BlockedTable blocked_table(const Call& call) {
  Value stored = call[0], zero = call.optional(3);
  const Value scale = call[2];
  const int64_t axis = normal_axis(call.integer("quantize_axis", 1), stored.rank());
  expect_rank(scale, stored.rank(), "the scales");
  if (zero && zero.dtype() != stored.dtype())
    fail("the zero points are {}, but the data is {}", name_of(zero.dtype()),
         name_of(stored.dtype()));
  // Only uint8 is packed by the operator itself, and has a zero point other than 0 by default.
  if (stored.dtype() == DType::u8) {
    const int64_t bits = code_bits(call);
    if (bits < 8 && axis != stored.rank() - 1)
      fail("uint8 data of {} bits must be quantized along its last axis", bits);
    stored = unpack_bits(stored, bits);
    if (zero && bits < 8) {
      expect_size(zero.dim(-1), ceil_div(scale.dim(-1), 8 / bits), "the zero points' last axis");
      zero = slice(unpack_bits(zero, bits), -1, 0, scale.dim(-1));
    }
    if (!zero) zero = literal(stored, 1 << (bits - 1));
  }
  if (call.optional(3) && zero.shape() != scale.shape())
    fail("the zero points are {}, but the scales {}", text(zero.shape()), text(scale.shape()));

  const int64_t extent = std::max<int64_t>(stored.dim(axis), 1);
  const int64_t asked = call.integer("block_size", 128);
  const int64_t block =
      asked == 0 ? extent : std::min<int64_t>(positive(asked, "block_size"), extent);
  for (int64_t i = 0; i < stored.rank(); ++i) {
    const bool fits = i == axis ? scale.dim(i) == ceil_div(stored.dim(i), block)
                                : scale.dim(i) == stored.dim(i) || scale.dim(i) == 1;
    if (!fits) {
      fail("the scales {} do not match blocks of {} along axis {} of {}", text(scale.shape()),
           block, axis, text(stored.shape()));
    }
  }
  if (!zero) zero = literal(stored, 0);
  retype_packed(stored, zero);
  return {stored, scale, zero, axis, block};
}

Results gather_block_quantized(const Call& call) {
  const BlockedTable table = blocked_table(call);
  const int64_t axis = normal_axis(call.integer("gather_axis", 0), table.stored.rank());
  if (!is_integer(call[1].dtype()))
    fail("the indices must be integers, not {}", text(call[1].type()));
  // Unlike Gather, it gives zeros for an index out of range.
  const Value indices = cast(call[1], DType::i64);
  const auto extent = static_cast<double>(table.stored.dim(axis));
  const Value inside = (indices >= -extent) & (indices < extent);
  const Value rows = gather_dequantized(table, where(inside, indices, 0), axis);
  Extents shape = inside.shape();
  shape.insert(shape.end(), table.stored.rank() - 1 - axis, 1);
  return cast(where(reshape(inside, shape), rows, 0), table.scale.dtype());
}

constexpr Operator kBlocksTable[] = {
    {"com.microsoft.GatherBlockQuantized", gather_block_quantized, 4,
     "bits block_size gather_axis quantize_axis"},
    {"com.microsoft.MatMulNBits", matmul_few_bits, 6,
     "K N accuracy_level bits block_size weight_prepacked"},
};

}  // namespace

const Operators kBlocks = kBlocksTable;

}  // namespace rabbet::onnx
