// ONNX Runtime's operators over weights that are quantized in blocks.
#include "formats/onnx/ops/blocks.h"

#include <algorithm>

#include "formats/onnx/operators.h"
#include "ir/evaluate.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/quantized.h"

namespace rabbet::onnx {
namespace {

// MatMulNBits' `accuracy_level` that lets activations be rounded to int8.
constexpr int64_t kInt8Accuracy = 4;

// Writers give MatMulNBits' operands one, two or three axes.
Value in_rows(Value x, int64_t rows, int64_t columns, std::string_view what) {
  if (x.size() != checked_mul(rows, columns))
    fail("{} must hold {} rows of {} elements, but is {}", what, rows, columns, text(x.type()));
  return reshape(x, {rows, columns});
}

// The codes of each row, in another order.
Value reordered_codes(Value bytes, int64_t bits, Dims order) {
  const Value codes = unpack_bits(bytes, bits);
  for (int64_t i = std::ssize(order); i < codes.dim(1); ++i) order.push_back(i);
  const Value moved = gather(codes, integers(bytes.builder(), order, DType::i32), 1);
  Value packed;
  for (int64_t i = 0; i < 8 / bits; ++i)
    packed = plus(scaled(slice(moved, 1, i, bytes.dim(1), 8 / bits), 1 << (i * bits)), packed);
  return packed;
}

// `groups` names the scale of each column. GPTQ gives each scale a block's worth of them, so the
// columns can be sorted into blocks, and the weights stay packed.
Value product_by_groups(Value x, BlockWeights w, Value groups, bool int8) {
  expect_size(groups.size(), w.depth, "g_idx");
  expect_size(x.dim(-1), w.depth, "the last axis of A");
  groups = reshape(groups, {w.depth});
  if (groups.constant()) {
    const Dims numbers = need_integers(groups);
    Dims order, next;
    for (int64_t start = 0; start < w.depth; start += w.group) next.push_back(start);
    order.resize(w.depth, -1);
    for (int64_t k = 0; k < w.depth; ++k) {
      const int64_t group = checked_index(numbers[k], std::ssize(next));
      if (next[group] < std::min(w.depth, (group + 1) * w.group)) order[next[group]++] = k;
    }
    if (order == iota(w.depth)) return block_matmul(x, w, int8);
    if (std::ranges::count(order, -1) == 0) {
      w.bytes = reordered_codes(w.bytes, w.format->code_bits(), order);
      return block_matmul(gather(x, integers(x.builder(), order, DType::i32), -1), w, int8);
    }
  }
  const auto for_columns = [&](Value table) { return gather(cast(table, DType::f32), groups, 1); };
  Value codes = decode_blocks({w.format, w.bytes, w.depth});
  if (w.zeros) codes = codes - for_columns(w.zeros);
  return matmul(x, transposed(cast(codes * for_columns(w.scales), x.dtype())));
}

Value few_bit_product(const Call& call) {
  const FewBitLayout layout{call.integer("N"), call.integer("K"), code_bits(call),
                            call.integer("block_size")};
  const BlockWeights w = few_bit_weights(layout, call[1], call[2], call.optional(3));
  if (call.optional(4)) return product_by_groups(call[0], w, call[4], allows_int8(call));
  return block_matmul(call[0], w, allows_int8(call));
}

Results matmul_few_bits(const Call& call) {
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
  const Value y =
      call[1].size() == 0 ? full(call.builder, x.dtype(), shape, 0) : few_bit_product(call);
  return bias ? y + reshape(bias, {n}) : y;
}

// bitsandbytes' four bits index a table. The first of two codes has a byte's high bits, and blocks
// run on across rows.
Results matmul_from_table(const Call& call) {
  static constexpr double kLevels[][16] = {
      {0, 1. / 192, 2. / 3, 1, 1. / 3, 0.5, 1. / 6, 0.25, 0, -1. / 192, -2. / 3, -1, -1. / 3, -0.5,
       -1. / 6, -0.25},
      {-1, -0.6961928010, -0.5250730515, -0.3949174881, -0.2844413817, -0.1847734302, -0.0910500363,
       0, 0.0795802996, 0.1609302014, 0.2461123019, 0.3379152417, 0.4407098293, 0.5626170039,
       0.7229568362, 1}};
  const int64_t kind = call.integer("quant_type"), n = call.integer("N"), k = call.integer("K");
  if (kind != 0 && kind != 1) refuse("attribute 'quant_type' is {}, which is not 0 or 1", kind);
  const int64_t size = checked_mul(n, k),
                block = positive(call.integer("block_size"), "block_size");
  const Value x = call[0], bytes = in_rows(cast(call[1], DType::u8), (size - 1) / 2 + 1, 1, "B");
  const Value codes = reshape(slice(unpack_bits(bytes, 4), 1, 1, 2, -1), {-1});
  const Value scales = in_rows(call[2], (size - 1) / block + 1, 1, "absmax");
  const Value in_blocks =
      reshape(pad(codes, {0}, {checked_mul(scales.size(), block) - codes.size()}), {-1, block});
  const Value values =
      gather(reals(call.builder, kLevels[kind], x.dtype()), cast(in_blocks, DType::i32), 0) *
      scales;
  const Value w = reshape(slice(reshape(values, {-1}), 0, 0, size), {n, k});
  return matmul(x, call.flag("transB", true) ? transposed(w) : w);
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
    {"com.microsoft.MatMulBnb4", matmul_from_table, 3,
     "K N block_size quant_type training_mode transB"},
    {"com.microsoft.MatMulNBits", matmul_few_bits, 6,
     "K N accuracy_level bits block_size weight_prepacked"},
};

}  // namespace

const Operators kBlocks = kBlocksTable;

int64_t code_bits(const Call& call, std::string_view name) {
  const int64_t bits = call.integer(name, 4);
  if (bits != 2 && bits != 4 && bits != 8)
    refuse("attribute '{}' is {}, which is not 2, 4 or 8", name, bits);
  return bits;
}

bool allows_int8(const Call& call) { return call.integer("accuracy_level", 0) == kInt8Accuracy; }

BlockWeights few_bit_weights(const FewBitLayout& layout, Value codes, Value scales, Value zeros) {
  const int64_t n = layout.rows, k = positive(layout.depth, "K"), bits = layout.bits;
  const int64_t block = positive(layout.block, "block_size"), in_a_byte = 8 / bits;
  if (block % in_a_byte != 0)
    fail("a block of {} numbers of {} bits is no whole bytes", block, bits);
  if (codes.dtype() != DType::u8) fail("B must be uint8, but is {}", text(codes.type()));
  const int64_t blocks = (k - 1) / block + 1;
  if (zeros && is_float(zeros.dtype())) {
    zeros = in_rows(zeros, n, blocks, "zero_points");
  } else if (zeros) {
    if (zeros.dtype() != DType::u8)
      refuse("zero points of {} are not supported", name_of(zeros.dtype()));
    const Value packed = in_rows(zeros, n, ceil_div(blocks, in_a_byte), "zero_points");
    zeros = slice(unpack_bits(packed, bits), 1, 0, blocks);
  }
  return {.format = zeros ? &bare_codes(bits, false, true) : &centered_codes(bits),
          .bytes = in_rows(codes, n, checked_mul(blocks, block / in_a_byte), "B"),
          .depth = k,
          .scales = in_rows(scales, n, blocks, "scales"),
          .zeros = zeros,
          .group = block};
}

}  // namespace rabbet::onnx
