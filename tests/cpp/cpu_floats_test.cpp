// The CPU kernels over floats, beside the plain evaluator, for processors that Python's tests of
// them do not reach.
#include "cpu_case.h"

namespace rabbet {
namespace {

using enum DType;

// What a kernel does in its registers: bias, residual and clamp.
Values finished(Case& c, Value y) {
  if (c.coin()) y = y + c.constant(c.tensor(f32, {y.dim(-1)}));
  if (c.coin()) y = y + c.operand(f32, y.shape());
  return c.dressed(c.one_of({y, maximum(y, 0), clamp(y, -20, 60)}));
}

TEST(CpuFloats, MatMul) {
  check_cases([](Case& c) {
    const int64_t depth = c.one_of({1, 3, 16, 37, 193, 400});
    const int64_t columns = c.one_of({1, 4, 13, 16, 40, 133});
    const Tensor b = c.tensor(f32, {depth, columns});
    const Value a = c.wild({c.between(1, 14), depth});
    return finished(c, matmul(a, c.coin() ? c.constant(b) : c.input(b)));
  });
}

// Weights of either half type, as they are stored or transposed.
Value halves(Case& c, DType dtype, const Shape& shape) {
  if (shape.size() > 2 || c.coin()) return cast(c.constant(c.tensor(dtype, shape)), f32);
  return transpose(cast(c.constant(c.tensor(dtype, {shape[1], shape[0]})), f32), {1, 0});
}

Value scaled(Case& c, Value y) { return c.coin() ? y * c.constant(c.tensor(f32, {y.dim(-1)})) : y; }

TEST(CpuFloats, MatMulOfOtherTypes) {
  check_cases([](Case& c) {
    const DType dtype = c.one_of({DType::f64, DType::f64, DType::i32, DType::i64});
    const int64_t rows = c.one_of({1, 3, 7, 21}), depth = c.one_of({1, 3, 16, 37, 200});
    const int64_t columns = c.one_of({1, 2, 7, 19, 70}), batches = c.between(1, 2);
    const Value b = c.coin() ? c.operand(dtype, {batches, depth, columns})
                             : move_axis(c.operand(dtype, {batches, columns, depth}), 1, 2);
    return c.dressed(matmul(c.operand(dtype, {2, rows, depth}), b));
  });
}

TEST(CpuFloats, MatMulByHalves) {
  check_cases(
      [](Case& c) {
        const DType dtype = c.one_of({f16, bf16});
        const int64_t depth = c.one_of({1, 3, 16, 37, 193, 520});
        Value b = halves(c, dtype, {depth, c.one_of({1, 4, 13, 16, 40, 133})});
        if (c.coin()) b = concat({b, halves(c, c.one_of({dtype, dtype, f16}), {depth, 9})}, 1);
        return finished(c,
                        scaled(c, matmul(c.wild({c.one_of({1, 1, 2, 6, 7, 11, 14}), depth}), b)));
      },
      60);
}

TEST(CpuFloats, HalvesThatAreNoFilters) {
  check_cases(
      [](Case& c) {
        const DType dtype = c.one_of({f16, bf16});
        const int64_t rows = c.between(1, 14), depth = c.one_of({1, 37}),
                      columns = c.one_of({1, 70});
        if (c.coin())
          return finished(
              c, matmul(halves(c, dtype, {rows, depth}), c.operand(f32, {2, depth, columns})));
        return finished(
            c, matmul(c.operand(f32, {2, rows, depth}), halves(c, dtype, {2, depth, columns})));
      },
      30);
}

TEST(CpuFloats, ConvByHalves) {
  check_cases(
      [](Case& c) {
        const int64_t groups = c.one_of({1, 1, 2}), inputs = c.one_of({3, 8, 32});
        const Window w = c.window(2);
        const Value x = c.operand(f32, {1, c.between(5, 7), c.between(5, 9), groups * inputs});
        const Shape shape{groups * c.one_of({2, 8, 21}), w.size[0], w.size[1], inputs};
        return finished(c, scaled(c, conv(x, halves(c, c.one_of({f16, bf16}), shape), w, groups)));
      },
      40);
}

// Winograd's method, with the filters transformed in registers and in memory.
TEST(CpuFloats, ThreeByThreeOfHalves) {
  check_cases(
      [](Case& c) {
        const int64_t side = c.one_of({8, 12});
        const Window w{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
        const Value filters = halves(c, c.one_of({f16, bf16}), {32, 3, 3, 40});
        return c.dressed(scaled(c, conv(c.operand(f32, {1, side, side, 40}), filters, w)));
      },
      4);
}

// Added one after another in float32, these tenths come out 1e-4 short.
TEST(CpuFloats, LongSumsStayAccurate) {
  check_cases(
      [](Case& c) {
        constexpr int64_t kDepth = 10000;
        const Tensor tenths(f32, {c.between(1, 7), kDepth});
        std::ranges::fill(tenths.as<float>(), 0.1F);
        return Values{matmul(c.input(tenths), c.constant(c.tensor(f32, {kDepth, 5}, 1, 1)))};
      },
      2);
}

TEST(CpuFloats, Conv) {
  check_cases([](Case& c) {
    const bool depthwise = c.coin();
    const int64_t groups = depthwise ? c.one_of({3, 8, 21}) : c.one_of({1, 1, 2});
    const int64_t inputs = depthwise ? 1 : c.one_of({1, 3, 8, 35});
    const int64_t outputs = depthwise ? 1 : c.one_of({2, 8, 21});
    const Window w = c.window(2);
    const Value x = c.operand(f32, {1, c.between(5, 7), c.between(5, 20), groups * inputs});
    const Tensor filters = c.tensor(f32, {groups * outputs, w.size[0], w.size[1], inputs});
    return finished(c, conv(x, c.constant(filters), w, groups));
  });
}

// Large enough for Winograd's method to be chosen.
TEST(CpuFloats, ThreeByThree) {
  check_cases(
      [](Case& c) {
        const Value x = c.operand(f32, {1, 16, c.between(14, 16), 32});
        const Window w{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
        return c.dressed(conv(x, c.constant(c.tensor(f32, {32, 3, 3, 32})), w));
      },
      4);
}

// Filters that are an input: as they are, or as a gradient reads them, turned and flipped.
Value given_filters(Case& c, Shape shape) {
  const auto last = std::ssize(shape) - 1;
  const int64_t inner = c.one_of({last, last, int64_t{0}, int64_t{0}, int64_t{1}});
  Dims order = iota(last + 1);
  std::swap(order[inner], order[last]);
  const Value stored = c.operand(f32, permuted(shape, order));
  View view = View::permutation(stored.shape(), order);
  const bool flips = c.coin();
  for (int64_t axis = 1; flips && axis < last; ++axis) {
    view.steps[axis] = -1;
    view.starts[order[axis]] = shape[axis] - 1;
  }
  return emit(view, {stored});
}

// The epilogues of training: a bias that is an input, the gate of a ReLU, and a kept
// pre-activation.
Values trained(Case& c, Value y) {
  y = scaled(c, y);
  if (c.coin()) y = y + c.operand(f32, {c.one_of({y.dim(-1), y.dim(-1), Extent(1)})});
  if (c.coin()) y = y + c.operand(f32, y.shape());
  const int64_t kind = c.between(0, 4);
  if (kind == 0) return c.dressed(maximum(y, 0));
  if (kind == 1) return {y, map(c.one_of({Opcode::hard_swish, Opcode::silu}), y)};
  // One that is computed may lie under the result.
  const Value saved = c.coin() ? c.wild(y.shape()) : emit(Prefix{0}, {c.operand(f32, y.shape())});
  const Value open = c.coin() ? saved > 0 : (saved > 0) & (saved < 2);
  const Value gated = where(open, y, 0);
  return kind == 2 ? c.dressed(gated) : Values{gated};
}

TEST(CpuFloats, MatMulByInputs) {
  check_cases(
      [](Case& c) {
        const int64_t depth = c.one_of({4, 37, 1100}), columns = c.one_of({8, 21, 150});
        const int64_t rows = depth * columns > 9999 ? 14 : c.one_of({14, 140});
        const Value b = transpose(given_filters(c, {columns, depth}), {1, 0});
        return trained(c, matmul(c.operand(f32, {rows, depth}), b));
      },
      30);
}

TEST(CpuFloats, ConvByInputs) {
  check_cases([](Case& c) {
    const bool depthwise = c.coin();
    const int64_t groups = depthwise ? c.one_of({3, 16, 21, 32}) : c.one_of({1, 1, 2});
    const int64_t inputs = depthwise ? 1 : c.one_of({3, 8, 19});
    const int64_t outputs = depthwise ? 1 : c.one_of({2, 16, 21});
    const Window w = c.window(2);
    const Value x = c.operand(f32, {2, 5, c.between(5, 12), groups * inputs});
    const Value filters = given_filters(c, {groups * outputs, w.size[0], w.size[1], inputs});
    return trained(
        c, c.coin() ? conv(x, filters, w, groups) : emit(ConvTranspose{w, groups}, {x, filters}));
  });
}

// Maps beyond the second cache are taken in other blocks.
TEST(CpuFloats, LargeMapsByInputs) {
  check_cases(
      [](Case& c) {
        const int64_t groups = c.one_of({1, 64}), side = groups == 1 ? 1 : 3;
        const Window w{{1, side}, {1, 1}, {1, 1}, {0, side / 2}, {0, side / 2}};
        const Value x = c.operand(f32, {2, 64, 67, groups == 1 ? 2 : 64});
        const Value y = conv(x, given_filters(c, {64, 1, side, groups == 1 ? 2 : 1}), w, groups);
        return Values{where(c.operand(f32, y.shape()) > 0, y, 0)};
      },
      2);
}

// Winograd's method on few tiles, on one block of them, and on several that share the filters.
TEST(CpuFloats, ThreeByThreeOfInputs) {
  check_cases(
      [](Case& c) {
        const int64_t side = c.one_of({8, 12, 35});
        const Window w{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
        const Value x = c.wild({1, side, side, 32});
        return trained(c, conv(x, given_filters(c, {c.one_of({32, 45}), 3, 3, 32}), w));
      },
      10);
}

TEST(CpuFloats, Pool) {
  check_cases([](Case& c) {
    const Value x = c.operand(f32, {1, c.between(5, 7), c.between(5, 20), c.one_of({1, 8, 21})});
    const Pool::Kind kind = c.one_of({Pool::Kind::max, Pool::Kind::average});
    return finished(c, pool(x, {kind, c.window(2), c.coin()}));
  });
}

TEST(CpuFloats, Attention) {
  check_cases([](Case& c) {
    const int64_t keys = c.one_of({7, 16, 35}), depth = c.one_of({3, 16});
    const Value q = c.operand(f32, {1, 2, c.between(1, 7), depth});
    const Value k = c.operand(f32, {1, 2, keys, depth}), v = c.operand(f32, {1, 2, keys, 9});
    return Values{emit(Attention{.scale = 0.125, .causal = c.coin()}, {q, k, v})};
  });
}

// Up to eight queries of a group read whole vectors in place; the keys pass one piece of a sum.
TEST(CpuFloats, AttentionOfFewQueries) {
  check_cases([](Case& c) {
    const int64_t keys = c.one_of({1, 19, 200}), depth = c.one_of({16, 32}),
                  groups = c.between(1, 2);
    const Value q = c.operand(f32, {1, groups * c.between(1, 3), c.one_of({1, 1, 2, 5}), depth});
    const Value k = c.operand(f32, {1, groups, keys, depth});
    const Value v = c.operand(f32, {1, groups, keys, c.one_of({16, 80})});
    const Value mask = c.operand(f32, {1, q.dim(1), q.dim(2), keys});
    const Attention op{.scale = 0.125, .has_mask = true, .causal = keys > 1 && c.coin()};
    return Values{emit(op, {q, k, v, mask})};
  });
}

// Processors differ in what their minimum and their conversions make of NaN and infinity.
TEST(CpuFloats, Maps) {
  check_cases([](Case& c) {
    const Value x = c.wild({3, 19});
    Values results{maximum(x, c.wild({19})), minimum(x, c.wild({})), clamp(x, -1, 2),
                   cast(x * 100, c.one_of({i8, u8, i16, i32, i64})), cast(x * 1111, f16)};
    using enum Opcode;
    for (const Opcode opcode :
         {round, floor, sign, sqrt, exp, log, sin, tanh, erf, sigmoid, softplus})
      results.push_back(map(opcode, x));
    return results;
  });
}

// Operands of one element, and what is computed from them alone, are held as one vector.
TEST(CpuFloats, MapsOfSingleElements) {
  check_cases([](Case& c) {
    const Value x = c.operand(f32, c.shape()), scale = c.input(c.tensor(f32, {}, 1, 4));
    const Value zero = c.input(c.tensor(c.one_of({u8, i16, i64}), {}, 0, 99));
    const Value y = x / scale + cast(zero, f32);
    return c.coin() ? Values{y, y * scale} : c.dressed(where(scale < 2, y, scale));
  });
}

}  // namespace
}  // namespace rabbet
