// The CPU's products of bfloat16, beside the plain evaluator, for processors that Python's tests of
// them do not reach. All factors have so few bits that they round to themselves.
#include "cpu_case.h"

namespace rabbet {
namespace {

using enum DType;

constexpr uint32_t kBf16Cases = 60;

// It is bfloat16 where a product reads it.
Value few_bits(Case& c, Shape shape) {
  const Value weights = c.constant(c.tensor(f32, {16, shape.back()}, -1, 1));
  shape.back() = 16;
  return clamp(matmul(c.operand(f32, shape, -1, 1), weights), -2, 2);
}

TEST(CpuBf16, MatMul) {
  const auto formula = [](Case& c) {
    const int64_t rows = c.one_of({1, 2, 3, 6, 7, 13, 32, 41}), depth = c.one_of({16, 19, 34, 137});
    const int64_t columns = c.one_of({1, 7, 16, 18, 32, 75});
    const Value a = c.coin() ? few_bits(c, {rows, depth}) : c.wild({rows, depth});
    const Value b = c.coin() ? c.constant(c.tensor(f32, {depth, columns}))
                             : transpose(c.constant(c.tensor(f32, {columns, depth})), {1, 0});
    return c.dressed(matmul(a, b));
  };
  check_cases(formula, kBf16Cases, Precision::bf16);
}

TEST(CpuBf16, Conv) {
  const auto formula = [](Case& c) {
    const int64_t groups = c.one_of({1, 1, 2}), inputs = c.one_of({3, 8, 16, 21});
    const Window w = c.window(2);
    const Value x = c.operand(f32, {1, c.between(5, 7), c.between(5, 12), groups * inputs});
    const Shape filters{groups * c.one_of({8, 21, 40}), w.size[0], w.size[1], inputs};
    return c.dressed(conv(x, c.constant(c.tensor(f32, filters)), w, groups));
  };
  check_cases(formula, kBf16Cases, Precision::bf16);
}

// The scale is so large that each weight of a key is 0 or 1.
TEST(CpuBf16, Attention) {
  const auto formula = [](Case& c) {
    const int64_t keys = c.one_of({7, 16, 35}), depth = c.one_of({3, 16, 22});
    const Value q = few_bits(c, {1, 2, c.one_of({9, 20, 37}), depth});
    const Value k = few_bits(c, {1, 2, keys, depth});
    const Value v = few_bits(c, {1, 2, keys, c.one_of({9, 32})});
    return Values{emit(Attention{.scale = 0x1p20}, {q, k, v})};
  };
  check_cases(formula, kBf16Cases, Precision::bf16);
}

}  // namespace
}  // namespace rabbet
