// The CPU kernels over 8-bit integers, beside the plain evaluator.
#include "cpu_case.h"

namespace rabbet {
namespace {

using enum DType;

DType any_byte(Case& c) { return c.one_of({i8, u8}); }
int64_t least(DType dtype) { return dtype == i8 ? -128 : 0; }
Tensor bytes(Case& c, DType dtype, const Shape& shape) {
  return c.tensor(dtype, shape, least(dtype), least(dtype) + 255);
}
// Some have seven bits, as quantizers leave them for processors without dot products.
Value weights(Case& c, DType dtype, const Shape& shape) {
  const int64_t centre = least(dtype) + 128, reach = c.one_of({64, 64, 65, 128});
  return c.constant(c.tensor(dtype, shape, centre - reach, centre + std::min<int64_t>(reach, 127)));
}
Value byte_operand(Case& c, DType dtype, const Shape& shape) {
  return c.operand(dtype, shape, least(dtype), least(dtype) + 255);
}

// Centred, as most models have them, or any: one in all, or one a column.
Value filter_zeros(Case& c, DType dtype, int64_t columns) {
  const int64_t centre = least(dtype) + 128;
  if (c.coin()) return c.constant(c.tensor(dtype, {}, centre, centre));
  return c.constant(bytes(c, dtype, c.coin() ? Shape{} : Shape{columns}));
}

Value input_zero(Case& c, DType dtype, const Shape& shape) {
  const Tensor zero = bytes(c, dtype, shape);
  return c.coin() ? c.constant(zero) : c.input(zero);
}

Value decoded(Case& c, Value q) {
  const Value scale = abs(c.constant(c.tensor(f32, {}))) / 64 + 1. / 64;
  return dequantize(q, scale, c.constant(bytes(c, q.dtype(), {})));
}
Value encoded(Case& c, Value x) {
  return quantize(x, literal(x, c.one_of({0.125, 0.07})), c.constant(bytes(c, any_byte(c), {})));
}

// The sums themselves, reals, bytes, or bytes with a residual. Scales of few bits make ties.
Values requantized(Case& c, Value sums) {
  const int64_t form = c.between(0, 4);
  if (form == 0) return c.dressed(sums - cast(cast(sums / 4096, f32), i32) * 4096);
  if (c.coin()) sums = sums + c.constant(c.tensor(i32, {sums.dim(-1)}, -9000, 9000));
  const Value real = cast(sums, f32) * (c.constant(c.tensor(f32, {sums.dim(-1)})) / 512);
  if (form == 1) return c.dressed(real + c.constant(c.tensor(f32, {sums.dim(-1)})));
  Value steps = map(Opcode::round, real);
  if (c.coin()) steps = clamp(steps, -7, 90);
  const Value q = cast(steps + static_cast<double>(c.between(-20, 130)), any_byte(c));
  if (form < 4) return c.dressed(q);
  return c.dressed(encoded(c, decoded(c, q) + decoded(c, byte_operand(c, i8, q.shape()))));
}

Value convolved(Case& c, int64_t groups, int64_t inputs, int64_t outputs) {
  const size_t axes = c.one_of({1, 2, 2, 2, 3});
  const Window w = c.window(axes);
  Shape image{c.between(1, 2)}, filters{groups * outputs};
  for (size_t i = 0; i < axes; ++i) {
    image.push_back(c.between(5, axes == 1 ? 600 : axes == 2 ? 11 : 5));
    filters.push_back(w.size[i]);
  }
  image.push_back(groups * inputs);
  filters.push_back(inputs);
  const DType x = any_byte(c), k = any_byte(c);
  return conv(byte_operand(c, x, image), weights(c, k, filters), w, groups, input_zero(c, x, {}),
              filter_zeros(c, k, filters[0]));
}

TEST(CpuBytes, MatMul) {
  check_cases([](Case& c) {
    const int64_t rows = c.one_of({1, 2, 5, 6, 13, 40, 83}),
                  depth = c.one_of({1, 3, 16, 37, 128, 300});
    const int64_t columns = c.one_of({1, 4, 8, 12, 16, 24, 33, 48, 61, 400});
    const DType a = any_byte(c), b = any_byte(c);
    return requantized(
        c, matmul(byte_operand(c, a, {rows, depth}), weights(c, b, {depth, columns}),
                  input_zero(c, a, {c.coin() ? rows : 1, 1}), filter_zeros(c, b, columns)));
  });
}

TEST(CpuBytes, MatMulOfTwoInputs) {
  check_cases([](Case& c) {
    const int64_t rows = c.one_of({1, 3, 20}), depth = c.one_of({1, 5, 38, 256, 700});
    const int64_t columns = c.one_of({1, 9, 16, 40, 61, 200}), batches = c.between(1, 2);
    const DType a = any_byte(c), b = any_byte(c);
    const Value zero = c.coin() ? input_zero(c, b, {}) : filter_zeros(c, b, columns);
    return requantized(c, matmul(byte_operand(c, a, {2, rows, depth}),
                                 byte_operand(c, b, {batches, depth, columns}),
                                 input_zero(c, a, {c.coin() ? rows : 1, 1}), zero));
  });
}

TEST(CpuBytes, SumsDoNotSaturate) {
  check_cases([](Case& c) {
    const int64_t weight = c.one_of({127, -128, 64, -64, 65, -65});
    const Value a = c.input(c.tensor(u8, {7, 64}, 255, 255));
    const Value sums = matmul(a, c.constant(c.tensor(i8, {64, 20}, weight, weight)), literal(a, 0));
    return Values{equal(sums, static_cast<double>(weight * 64 * 255))};
  });
}

TEST(CpuBytes, Conv) {
  check_cases([](Case& c) {
    const int64_t inputs = c.one_of({1, 3, 8, 17}), outputs = c.one_of({2, 8, 21, 32, 53});
    return requantized(c, convolved(c, c.one_of({1, 1, 2}), inputs, outputs));
  });
}

// Without dot products these take Winograd's method.
TEST(CpuBytes, ConvOf3x3) {
  check_cases(
      [](Case& c) {
        const int64_t inputs = c.one_of({16, 18, 40}), outputs = c.one_of({16, 31, 40, 70});
        const Shape image{c.between(1, 2), c.between(6, 9), c.one_of({7, 8, 13, 40}), inputs};
        const Window w{.before = {c.between(0, 1), 1}, .after = {1, c.between(0, 2)}};
        const DType x = any_byte(c), k = any_byte(c);
        return requantized(
            c, conv(byte_operand(c, x, image), weights(c, k, {outputs, 3, 3, inputs}), w, 1,
                    input_zero(c, x, {}), filter_zeros(c, k, outputs)));
      },
      40);
}

TEST(CpuBytes, TheLargestSumsOf3x3AreExact) {
  check_cases(
      [](Case& c) {
        const int64_t channels = c.one_of({896, 920}), zero = c.one_of({0, 255});
        const auto all = [&](const Shape& shape, int64_t n) { return c.tensor(u8, shape, n, n); };
        const Value sums = conv(c.input(all({1, 8, 8, channels}, 255)),
                                c.constant(all({16, 3, 3, channels}, 255 - zero)), {}, 1,
                                c.constant(all({}, 0)), c.constant(all({}, zero)));
        return Values{equal(sums, static_cast<double>(9 * channels * 255 * (255 - 2 * zero)))};
      },
      6);
}

TEST(CpuBytes, Depthwise) {
  check_cases(
      [](Case& c) { return requantized(c, convolved(c, c.one_of({2, 8, 24, 33, 64}), 1, 1)); });
}

TEST(CpuBytes, Pool) {
  check_cases([](Case& c) {
    const Shape shape{c.between(1, 2), c.between(5, 9), c.between(5, 9), c.one_of({1, 8, 35, 70})};
    const Pool op{c.one_of({Pool::Kind::max, Pool::Kind::average}), c.window(2), c.coin(),
                  c.coin()};
    return c.dressed(pool(byte_operand(c, any_byte(c), shape), op));
  });
}

TEST(CpuBytes, MaxPoolOfWiderIntegers) {
  check_cases([](Case& c) {
    const Value x = c.operand(i16, {1, 7, 6, 9}, -32768, 32767);
    return c.dressed(pool(x, {Pool::Kind::max, c.window(2)}));
  });
}

TEST(CpuBytes, PositionsOfExtremes) {
  check_cases([](Case& c) {
    const DType dtype = any_byte(c);
    const int64_t low = least(dtype) + c.one_of({0, 126, 252}),
                  high = c.coin() ? low + 3 : least(dtype) + 255;
    const Value x =
        c.operand(dtype, {c.between(1, 9), c.one_of({3, 4, 7, 8, 15, 16, 21, 300})}, low, high);
    return Values{
        emit(Reduce{c.one_of({Reduce::Kind::argmax, Reduce::Kind::argmin}), {1}, c.coin()}, {x})};
  });
}

TEST(CpuBytes, Quantize) {
  check_cases([](Case& c) {
    const Tensor scale = c.tensor(f32, {}, 1, 2);
    const Value x = c.wild(c.shape()) * 64;
    return c.dressed(
        quantize(x, c.coin() ? c.constant(scale) : c.input(scale), input_zero(c, any_byte(c), {})));
  });
}

TEST(CpuBytes, Maps) {
  check_cases(
      [](Case& c) {
        const Shape shape = c.shape();
        Shape column = shape;
        column.back() = 1;
        const Value x = decoded(c, byte_operand(c, any_byte(c), shape));
        const Value y = decoded(
            c, byte_operand(c, any_byte(c),
                            c.one_of({shape, shape, Shape{shape.back()}, Shape{1}, column})));
        const Value chosen =
            where(c.operand(DType::boolean, c.coin() ? shape : column, 0, 1), x, y);
        const Value real = c.one_of({x + y, x - y, y - x, x * y, tanh(x), chosen});
        return c.dressed(encoded(c, c.one_of({real, maximum(real, 0), clamp(real, -1, 6)})));
      },
      400);
}

}  // namespace
}  // namespace rabbet
