// The CPU kernels that reduce, normalize, sample or recur, beside the plain evaluator.
#include "cpu_case.h"
#include "ops/cells.h"

namespace rabbet {
namespace {

DType any_number(Case& c) {
  return c.one_of({DType::f32, DType::f32, DType::f32, DType::i32, DType::i64, DType::i8});
}

Dims some_axes(Case& c, int64_t rank) {
  Dims axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (c.coin() || (axis == rank - 1 && axes.empty())) axes.push_back(axis);
  }
  return axes;
}

TEST(CpuSweeps, Softmax) {
  check_cases([](Case& c) {
    const Shape shape = c.shape();
    const Value x = c.coin() ? c.operand(DType::f32, shape, -60, 60) : c.wild(shape);
    const int64_t axis = c.between(0, x.rank() - 1);
    return c.dressed(softmax(x, axis, c.coin()));
  });
}

TEST(CpuSweeps, Norm) {
  check_cases([](Case& c) {
    const Value x = c.operand(c.one_of({DType::f32, DType::f32, DType::f64}), c.shape(), 0, 8);
    const Dims axes = some_axes(c, x.rank());
    return c.dressed(norm(x, axes, 1e-2, c.coin()));
  });
}

TEST(CpuSweeps, GroupNorm) {
  check_cases([](Case& c) {
    const Shape shape{c.between(1, 2), c.one_of({1, 5, 37, 70}), c.one_of({2, 3, 32}),
                      c.one_of({2, 3, 10, 24})};
    return c.dressed(norm(c.operand(DType::f32, shape, 0, 8), {1, 3}, 1e-2, c.coin()));
  });
}

// Some are too long for one piece of a prologue, and some have many narrow slabs.
Shape reduced_shape(Case& c) {
  if (c.between(0, 2) > 0) return c.shape();
  Shape shape{c.one_of({1, 2, 3}), c.one_of({2, 3, 7, 20, 40}), c.one_of({1, 2, 5})};
  shape[c.between(0, 2)] = c.one_of({300, 1100, 4500});
  return shape;
}

DType any_reduced(Case& c) {
  return c.coin() ? any_number(c) : c.one_of({DType::f32, DType::f64, DType::u8, DType::i16});
}

TEST(CpuSweeps, Reduce) {
  check_cases(
      [](Case& c) {
        using enum Reduce::Kind;
        const DType dtype = any_reduced(c);
        Value x = c.operand(dtype, reduced_shape(c), -1, 1);
        if (c.coin()) x = x * c.operand(dtype, c.coin() ? x.shape().present() : Shape{1}, -1, 1);
        return c.dressed(
            reduce(c.one_of({sum, mean, product, max, min}), x, some_axes(c, x.rank())));
      },
      300);
}

TEST(CpuSweeps, Extremes) {
  check_cases(
      [](Case& c) {
        using enum Reduce::Kind;
        const Shape shape = reduced_shape(c);
        Value x = c.coin() ? c.operand(any_reduced(c), shape, 0, 99) : c.wild(shape);
        if (is_float(x.dtype()) && c.coin()) x = cast(-x, c.one_of({DType::f32, DType::f64}));
        const Reduce op{
            c.one_of({argmax, argmin, max, min}), {c.between(0, x.rank() - 1)}, c.coin()};
        return c.dressed(emit(op, {x}));
      },
      300);
}

// Few bytes differ from the rest, so that one that is missed shows.
TEST(CpuSweeps, ExtremesOfBytes) {
  check_cases(
      [](Case& c) {
        const DType dtype = c.one_of({DType::boolean, DType::u8, DType::i8});
        const int64_t usual = dtype == DType::boolean ? c.between(0, 1) : 60;
        const Tensor x = c.tensor(dtype, reduced_shape(c), usual, usual);
        for (int64_t left = c.between(1, 20); left > 0; --left) {
          const int64_t odd = dtype == DType::boolean ? 1 - usual : c.between(-128, 255);
          set_element(x, c.between(0, x.size() - 1), convert({.whole = odd}, DType::i64, dtype));
        }
        const Reduce::Kind kind = c.one_of({Reduce::Kind::max, Reduce::Kind::min});
        return Values{reduce(kind, c.input(x), some_axes(c, std::ssize(x.shape())))};
      },
      300);
}

TEST(CpuSweeps, Prefix) {
  check_cases([](Case& c) {
    const DType dtype = c.between(0, 4) > 0 ? any_number(c) : DType::f64;
    const Value x = c.operand(dtype, c.shape(), -1, 1);
    return c.dressed(emit(Prefix{c.between(0, x.rank() - 1), c.coin(), c.coin(), c.coin()}, {x}));
  });
}

TEST(CpuSweeps, TopK) {
  check_cases([](Case& c) {
    const Shape shape = c.shape();
    const Value x = c.coin() ? c.operand(any_number(c), shape) : c.wild(shape);
    const int64_t axis = c.between(0, x.rank() - 1);
    const int64_t k = c.between(1, std::min<int64_t>(x.dim(axis), c.one_of({3, 5000})));
    return Values(x.builder().add(TopK{axis, k, c.coin()}, std::array{x}));
  });
}

TEST(CpuSweeps, Gather) {
  check_cases([](Case& c) {
    const DType dtype = any_number(c);
    const Shape shape = c.shape();
    const Value x = c.coin() ? c.operand(dtype, shape) : c.constant(c.tensor(dtype, shape));
    const int64_t axis = c.between(0, x.rank() - 1);
    const int64_t n = x.dim(axis);
    const Shape picks{c.between(1, 3), x.size() < 40 * n ? c.one_of({1, 9, 700}) : 2};
    return c.dressed(
        gather(x, c.operand(c.one_of({DType::i32, DType::i64}), picks, -n, n - 1), axis));
  });
}

TEST(CpuSweeps, Scatter) {
  check_cases([](Case& c) {
    const DType dtype = any_number(c);
    Shape shape = c.shape();
    const Value x = c.operand(dtype, shape);
    const int64_t n = std::exchange(shape[0], c.between(1, 9));
    const Value indices = c.operand(c.one_of({DType::i32, DType::i64}), {shape[0]}, -n, n - 1);
    using enum Scatter::Kind;
    const Scatter op{c.one_of({replace, add, mul, max, min})};
    return c.dressed(emit(op, {x, indices, c.operand(dtype, shape)}));
  });
}

TEST(CpuSweeps, ScatterToSlices) {
  check_cases([](Case& c) {
    const int64_t length = c.between(1, 30);
    const Value x = c.operand(DType::f32, {100, c.one_of({1, 3})});
    const Value starts = c.constant(c.tensor(DType::i64, {3, 1}, -100, 100 - length));
    const Value indices = reshape(starts + positions(x.builder(), length, 1, 2), {-1});
    const Value updates = c.operand(DType::f32, {indices.size(), x.dim(1)});
    return c.dressed(emit(Scatter{Scatter::Kind::replace}, {x, indices, updates}));
  });
}

TEST(CpuSweeps, ScatterRuns) {
  check_cases([](Case& c) {
    const DType dtype = any_number(c);
    const int64_t run = c.between(1, 30), width = c.between(1, 3), starts = c.one_of({1, 3, 40});
    const int64_t fitting = c.one_of({1, 16, 100});
    const Value x = c.operand(dtype, {fitting + run - 1, width});
    const Value at = c.coin() ? positions(x.builder(), starts) * (fitting >= starts ? 1 : 0)
                              : c.operand(DType::i32, {starts}, -fitting, fitting - 1);
    return c.dressed(emit(ScatterRuns{}, {x, at, c.operand(dtype, {starts, run, width})}));
  });
}

TEST(CpuSweeps, Resize) {
  check_cases([](Case& c) {
    const DType dtype = any_number(c);
    const Value x = c.operand(dtype, c.shape());
    std::vector<ResizedAxis> axes;
    for (const int64_t axis : some_axes(c, x.rank())) {
      const int64_t taps = dtype == DType::f32 ? c.one_of({1, 2, 2, 4}) : 1;
      const Shape table{c.between(1, 2 * x.dim(axis)), taps};
      const Resampling made{to_integers(c.tensor(DType::i64, table, 0, x.dim(axis) - 1)),
                            to_reals(c.tensor(DType::f32, table, -1, 1))};
      axes.push_back({axis, taps, table[0], {}, [made](auto) { return Resampling(made); }});
    }
    return c.dressed(resize(x, axes));
  });
}

TEST(CpuSweeps, Recurrent) {
  check_cases([](Case& c) {
    const int64_t gates = c.one_of({1, 3, 3, 4, 4}), size = c.one_of({1, 4, 16, 21, 80});
    const int64_t steps = c.between(1, 6), batch = c.one_of({1, 2, 7, 13, 50});
    const Shape weights{size, gates * size};
    const Value x = c.operand(DType::f32, {steps, batch, gates * size});
    const Value r =
        (c.coin() ? c.constant(c.tensor(DType::f32, weights)) : c.operand(DType::f32, weights)) /
        32;
    const bool usual = c.coin();
    const Activation gate = [&](Value a) { return usual ? sigmoid(a) : clamp(a + 0.5, 0, 1); };
    const Activation squash = [&](Value a) { return usual ? tanh(a) : a / (abs(a) + 1); };
    LstmCell lstm{gate, squash, squash};
    if (c.coin()) lstm.output_gate.peephole = c.operand(DType::f32, {size});
    States first{c.operand(DType::f32, {batch, size}, -1, 1)};
    if (gates == 4) first.push_back(c.operand(DType::f32, {batch, size}));
    StepFormula step = [&](Value now, const States& states) {
      const Value a = now + matmul(states[0], r);
      return gates == 1 ? States{squash(a)} : lstm.step(a, states[0], states[1]);
    };
    if (gates == 3) step = GruCell{gate, squash, r, c.operand(DType::f32, {size}), c.coin()};
    const Value lengths = c.coin() ? c.constant(c.tensor(DType::i32, {batch}, 0, steps)) : Value();
    const auto [y, last] = recur(x, first, step, c.coin(), lengths);
    return Values{c.dressed(y)[0], last.front(), last.back()};
  });
}

}  // namespace
}  // namespace rabbet
