// The kernels of language models: products with blocks, and attention over a cache.
#include "base/file.h"
#include "cpu_case.h"
#include "ir/blocks.h"

namespace rabbet {
namespace {

// Any bytes are valid, but for the scales, which must be finite.
Tensor random_blocks(Case& c, const BlockFormat& format, int64_t rows, int64_t depth) {
  const Tensor bytes = c.tensor(DType::u8, {rows, depth / format.values * format.bytes}, 0, 255);
  for (int64_t block = 0; block < bytes.size(); block += format.bytes) {
    for (const std::optional<int64_t> half : {format.scale, format.offset}) {
      const Scalar number = scalar(static_cast<double>(c.between(-99, 99)) / 1024, DType::f16);
      if (half) store(DType::f16, &bytes.as<uint8_t>()[block + *half], number);
    }
  }
  return bytes;
}

const BlockFormat& any_block_format(Case& c) {
  return *find_block_format(c.one_of({"Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K",
                                      "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"}));
}

BlockWeights any_blocks(Case& c, int64_t columns) {
  const BlockFormat& format = any_block_format(c);
  const int64_t depth =
      format.values * (format.values > 32 ? c.between(1, 2) : c.one_of({1, 3, 9}));
  return {&format, c.constant(random_blocks(c, format, columns, depth)), depth};
}

BlockWeights any_bare_codes(Case& c, int64_t columns) {
  const int64_t bits = c.one_of({2, 4, 8}), depth = c.one_of({5, 32, 70, 300});
  const bool is_signed = c.coin();
  const BlockFormat& format = bare_codes(bits, is_signed, c.coin());
  const int64_t group = c.one_of<int64_t>({16, 32, 96, 128, depth});
  const Shape groups{columns, ceil_div(depth, group)};
  const int64_t most = format.values == 1 ? (1 << bits) - 1 : 255, low = -format.code_bias.zero;
  const Tensor codes = c.tensor(DType::u8, {ceil_div(depth, format.values), columns}, 0, most);
  BlockWeights w{
      &format, transpose(c.constant(codes), {1, 0}),
      depth,   c.constant(c.tensor(c.one_of({DType::f32, DType::f16, DType::bf16}), groups)),
      {},      group};
  const DType zeros = c.coin() ? DType::f32 : is_signed ? DType::i8 : DType::u8;
  if (c.coin()) w.zeros = c.constant(c.tensor(zeros, groups, low, low + (1 << bits) - 1));
  return w;
}

Values block_product_case(Case& c, BlockWeights (*weights)(Case&, int64_t)) {
  const BlockWeights w = weights(c, c.one_of({1, 7, 32, 50}));
  const Value x = c.operand(DType::f32, {c.between(1, 2), c.one_of({1, 1, 2, 9, 70}), w.depth});
  return c.dressed(block_matmul(x, w, c.between(0, 2) > 0));
}

TEST(CpuBlocks, Formats) {
  check_cases([](Case& c) { return block_product_case(c, any_blocks); });
}

TEST(CpuBlocks, BareCodes) {
  check_cases([](Case& c) { return block_product_case(c, any_bare_codes); });
}

TEST(CpuBlocks, Gradients) {
  check_cases([](Case& c) {
    const int64_t rows = c.one_of({1, 7, 32, 210});
    const BlockWeights w = c.coin() ? any_blocks(c, rows) : any_bare_codes(c, rows);
    const int64_t tokens = c.one_of({1, 2, 9, rows < 32 ? 140 : 3});
    Values operands{c.operand(DType::f32, {c.between(1, 2), tokens, rows}), w.bytes};
    for (const Value factor : {w.scales, w.zeros}) {
      if (factor) operands.push_back(factor);
    }
    const BlockGradient op{{w.format, w.group}, w.depth};
    return c.dressed(w.bytes.builder().add(op, operands)[0]);
  });
}

// The largest codes times the largest rounded values must not overflow sums of 16 bits.
TEST(CpuBlocks, LargestProducts) {
  check_cases(
      [](Case& c) {
        const BlockFormat& format = any_block_format(c);
        const Tensor bytes = random_blocks(c, format, 3, 256);
        const uint8_t fill = c.one_of({0xff, 0x80, 0x00});
        for (int64_t i = 0; i < bytes.size() / format.bytes * format.values; ++i) {
          for (const BitField& field : {format.low, format.high}) {
            if (field.width > 0)
              bytes.as<uint8_t>()[i / format.values * format.bytes +
                                  field.at(i % format.values).byte] = fill;
          }
        }
        const int64_t x = c.one_of({-1, 1});
        return Values{block_matmul(c.input(c.tensor(DType::f32, {c.one_of({1, 20}), 256}, x, x)),
                                   {&format, c.constant(bytes), 256}, true)};
      },
      60);
}

// 1 where the two differ in value at all.
Value differences(Value a, Value b) { return cast(not_equal(a, b), DType::i32); }

TEST(CpuBlocks, ARowAloneIsTheSame) {
  check_cases(
      [](Case& c) {
        const BlockWeights w = c.coin() ? any_blocks(c, 40) : any_bare_codes(c, 40);
        const Value x =
            sqrt(c.input(c.tensor(DType::f32, {c.one_of({3, 7, 20}), w.depth}, 0, 9))) - 2;
        const bool int8 = c.coin();
        return Values{differences(slice(block_matmul(x, w, int8), 0, 2, 1),
                                  block_matmul(slice(x, 0, 2, 1), w, int8))};
      },
      60);
}

// A copy of a file drops what has been packed, and must be able to give it again.
TEST(CpuBlocks, PackedBytesComeBack) {
  check_cases(
      [](Case& c) {
        const BlockFormat& format = any_block_format(c);
        const int64_t depth = format.values > 32 ? 512 : 288;
        const Tensor bytes = random_blocks(c, format, 130, depth);
        const auto file =
            File::copy_of({static_cast<const std::byte*>(bytes.data()), bytes.bytes()});
        const Value x = c.operand(DType::f32, {1, depth});
        const Value stored =
            x.builder().constant(Constant::stored(type_of(bytes), file, file->bytes().data()));
        const Value y = block_matmul(x, {&format, stored, depth}, false);
        const Value zero = cast(reduce(Reduce::Kind::max, y, {1}) > 1e30, DType::u8);
        return Values{y, stored + zero};
      },
      30);
}

struct CacheCase {
  explicit CacheCase(Case& c)
      : op{.scale = 0.125, .causal = c.between(0, 3) > 0, .has_mask = c.between(0, 3) == 0} {
    const int64_t batch = c.between(1, 2), groups = c.between(1, 2),
                  capacity = c.one_of({9, 140, 270});
    const int64_t depth = c.one_of({3, 16, 40, 208}), queries = c.one_of({1, 1, 5, 30});
    const DType dtype = c.one_of({DType::f32, DType::f16, DType::bf16});
    if (op.causal) op.window = c.one_of({0, 0, 4, 130});
    operands = {c.operand(DType::f32, {batch, groups * c.one_of({1, 2, 3, 7}), queries, depth}),
                c.operand(dtype, {batch, groups, capacity, depth}),
                c.operand(dtype, {batch, groups, capacity, c.one_of({5, 16, 70, 80})}),
                c.input(c.tensor(DType::i32, {batch}, c.coin() ? 0 : capacity - 5, capacity))};
    if (op.has_mask) operands.push_back(c.operand(DType::f32, {batch, 1, queries, capacity}));
  }
  Value attend() const { return operands[0].builder().add(op, operands)[0]; }

  CacheAttention op;
  Values operands;
};

TEST(CpuCacheAttention, Shapes) {
  check_cases([](Case& c) { return c.dressed(CacheCase(c).attend()); }, 80);
}

TEST(CpuCacheAttention, AQueryAloneIsTheSame) {
  check_cases(
      [](Case& c) {
        CacheCase all(c);
        const Value together = all.attend();
        const int64_t query = c.between(0, together.dim(2) - 1);
        Values& in = all.operands;
        in[0] = slice(in[0], 2, query, 1);
        if (all.op.causal) in[3] = in[3] - static_cast<double>(together.dim(2) - 1 - query);
        if (all.op.has_mask) in[4] = slice(in[4], 2, query, 1);
        return Values{differences(slice(together, 2, query, 1), all.attend())};
      },
      40);
}

}  // namespace
}  // namespace rabbet
