// Element-wise work and copies on the CPU, in every type, beside the plain evaluator.
#include "cpu_case.h"

namespace rabbet {
namespace {

DType any_integer(Case& c) {
  using enum DType;
  return c.one_of({i8, u8, i16, u16, i32, u32, i64, u64});
}

DType any_element(Case& c) {
  using enum DType;
  return c.coin() ? any_integer(c) : c.one_of({f32, f32, f64, f64, boolean});
}

// Small numbers, the ends of the range, and any bits at all.
Value anything(Case& c, DType dtype, const Shape& shape) {
  const Tensor x = c.tensor(dtype, shape, -70, 70);
  for (int64_t i = 0; i < x.size() && dtype != DType::boolean; ++i) {
    const int64_t kind = c.between(0, 15);
    if (kind == 0) set_element(x, i, c.coin() ? lowest(dtype) : highest(dtype));
    if (kind == 1)
      set_element(x, i, scalar(c.one_of<double>({0, -0., -1, 1, NAN, INFINITY}), dtype));
    auto* bytes = static_cast<uint8_t*>(x.data()) + i * size_of(dtype);
    if (kind < 6 && kind > 1)
      std::generate_n(bytes, size_of(dtype), [&] { return c.between(0, 255); });
  }
  return c.input(x);
}

Shape many_axes(Case& c) {
  Shape shape(c.between(2, 6));
  for (int64_t& extent : shape) extent = c.one_of({1, 2, 2, 3, 3, 4, 5});
  for (int i = 0; i < 2 && count(shape) < 400; ++i)
    shape[c.between(0, std::ssize(shape) - 1)] = c.one_of({7, 9, 16, 21, 40, 70});
  return shape;
}

Shape broadcasting(Case& c, Shape shape) {
  for (int64_t& extent : shape) extent = c.coin() ? 1 : extent;
  return shape;
}

// Each byte by itself, so that nothing is lost in the comparison. NaNs count as one.
Values exactly(const Values& results) {
  Values parts;
  for (Value y : results) {
    if (y.dtype() == DType::boolean) y = cast(y, DType::u8);
    const auto size = static_cast<int64_t>(size_of(y.dtype()));
    if (is_float(y.dtype())) {
      parts.push_back(equal(y, y));
      const DType bits = size == 8 ? DType::i64 : size == 4 ? DType::i32 : DType::i16;
      y = where(parts.back(), bitcast(y, bits), 0);
    }
    for (int64_t shift = 0; shift < 8 * size; shift += 16)
      parts.push_back(cast(map(Opcode::shift_right, {y, Extent(shift)}), DType::i16));
  }
  return parts;
}

TEST(CpuMaps, Arithmetic) {
  check_cases(
      [](Case& c) {
        using enum Opcode;
        const DType dtype =
            c.between(0, 3) > 0 ? any_integer(c) : c.one_of({DType::f32, DType::f64});
        const Shape shape = c.coin() ? c.shape() : many_axes(c);
        const Value a = anything(c, dtype, shape);
        const Value b = anything(c, dtype, c.coin() ? shape : broadcasting(c, shape));
        const Value test = map(c.one_of({equal, not_equal, less, less_equal}), {a, b});
        Values results{where(~test, map(c.one_of({neg, abs, sign}), a), b),
                       map(c.one_of({add, sub, mul}), {a, b}),
                       map(c.one_of({div, rem, mod}), {a, b}),
                       map(c.one_of({bit_and, bit_or, bit_xor, equal}), {test, a < 7})};
        if (is_float(dtype)) {
          results.push_back(map(c.one_of({floor, ceil, round, sqrt}), a));
          results.push_back(map(c.one_of({min, max}), {a, b}) < 1);
        } else {
          results.push_back(c.coin() ? map(c.one_of({min, max}), {a, b}) : rabbet::clamp(a, b, 50));
          results.push_back(map(c.one_of({bit_and, bit_or, bit_xor}), {~a, b}));
          results.push_back(map(c.one_of({shift_left, shift_right, pow}), {a, b}));
        }
        return exactly({results[c.between(0, std::ssize(results) - 1)], results[2]});
      },
      300);
}

TEST(CpuMaps, Casts) {
  check_cases(
      [](Case& c) {
        const DType from = any_element(c);
        const DType to = c.between(0, 5) > 0 ? any_element(c) : c.one_of({DType::f16, DType::bf16});
        return exactly({cast(anything(c, from, c.shape()), to)});
      },
      400);
}

TEST(CpuMaps, Functions) {
  Compiler compiler({.threads = 1});
  using enum Opcode;
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Opcode opcode : {sin, cos, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh,
                                pow, atan2, exp, log, tanh, sigmoid}) {
      // These four have their own tests as float32.
      if (dtype == DType::f32 &&
          std::ranges::count(std::array{exp, log, tanh, sigmoid}, opcode) > 0)
        continue;
      SCOPED_TRACE(testing::Message() << info(opcode).name << " of " << name_of(dtype));
      const auto formula = [=](Case& c) {
        const Value a = anything(c, dtype, {1500}) / 32, b = anything(c, dtype, {1500});
        return Values{info(opcode).arity == 1 ? map(opcode, a) : map(opcode, {a, b})};
      };
      Case(formula, sampled_seeds(100)[0]).check_each(compiler, dtype == DType::f32 ? 1e-6 : 1e-14);
    }
  }
}

TEST(CpuMaps, ManyShortRows) {
  check_cases(
      [](Case& c) {
        const DType dtype = c.one_of({DType::u8, DType::i16, DType::f32, DType::i64});
        const Shape shape{c.between(1, 2), c.between(40, 700), c.one_of({1, 1, 2, 2, 3, 4, 6})};
        Value x = c.operand(dtype, shape, 0, 200);
        for (const int64_t axis : {1, 2}) {
          const int64_t n = x.dim(axis), step = c.one_of({1, 1, -1, -1, 2, -2, 3});
          x = slice(x, axis, step > 0 ? 0 : n - 1, ceil_div(n, std::abs(step)), step);
        }
        if (x.dim(2) == 1) x = broadcast_to(x, {x.dim(0), x.dim(1), c.between(1, 7)});
        return Values{c.coin() ? x : x + c.operand(dtype, x.shape().present(), 0, 9)};
      },
      400);
}

// Far below zero, one rounding of the exponent is many of the result.
TEST(CpuMaps, GeluOfDoubles) {
  Compiler compiler({.threads = 1});
  const auto formula = [](Case& c) {
    return Values{map(Opcode::gelu_tanh, c.operand(DType::f64, {1500}, -3, 30))};
  };
  Case(formula, sampled_seeds(100)[0]).check_each(compiler, 1e-14);
}

TEST(CpuMaps, TransposesOfShortRuns) {
  check_cases([](Case& c) {
    const Shape shape{c.between(1, 3), c.between(2, 40), c.between(2, 40), c.one_of({2, 4, 8})};
    const Value x = c.operand(c.one_of({DType::u8, DType::i16, DType::f32}), shape, 0, 200);
    return c.dressed(transpose(x, c.coin() ? Dims{0, 2, 1, 3} : Dims{2, 0, 1, 3}));
  });
}

TEST(CpuMaps, Copies) {
  check_cases(
      [](Case& c) {
        const DType dtype = c.one_of({DType::u8, DType::i16, DType::f32, DType::i64});
        Value x = c.operand(dtype, many_axes(c), 0, 200);
        const int64_t axis = c.coin() ? x.rank() - 1 : c.between(0, x.rank() - 1), n = x.dim(axis);
        const int64_t step = c.one_of({1, 1, -1, 2, -2});
        x = slice(x, axis, step > 0 ? 0 : n - 1, ceil_div(n, std::abs(step)), step);
        for (int64_t turn = c.between(0, 2); turn > 0; --turn)
          x = move_axis(x, c.between(0, x.rank() - 1), c.between(0, x.rank() - 1));
        Extents repeats(x.rank(), 1), margins(x.rank(), 0);
        if (c.between(0, 2) == 0) repeats[axis] = c.between(2, 5);
        margins[c.between(0, x.rank() - 1)] = c.between(0, 2);
        x = tile(x, repeats);
        if (c.coin()) x = x + c.operand(dtype, broadcasting(c, x.shape().present()));
        return c.dressed(c.coin() ? pad(x, margins, margins) : x);
      },
      400);
}

}  // namespace
}  // namespace rabbet
