// The CPU kernels that reduce, normalize, sample or recur, beside the plain evaluator.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "ir/evaluate.h"
#include "ir/ops.h"
#include "runtime/runner.h"
#include "runtime/summary.h"

namespace rabbet {
namespace {

using Values = std::vector<Value>;
constexpr int kCases = 120;

// One seeded case: a formula over random inputs, some of them views and some results in a Concat.
class Case : public Function {
 public:
  using Formula = Values (*)(Case&);
  Case(Formula formula, int seed) : formula_(formula), seed_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  bool coin() { return between(0, 1) == 1; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  // Extents of 1, around the vector widths, and now and then longer than a kernel's blocks.
  Shape shape(int64_t least_rank = 1) {
    Shape extents(between(least_rank, 4));
    for (int64_t& extent : extents) extent = one_of({1, 1, 2, 3, 5, 8, 16, 17});
    if (count(extents) < 200) {
      extents[between(0, std::ssize(extents) - 1)] = one_of({1, 33, 70, 600, 2500});
    }
    return extents;
  }

  // Integers lie in [low, high]; so do floats, in steps of 1/8 so that some are equal.
  Tensor tensor(DType dtype, const Shape& shape, int64_t low = -4, int64_t high = 4) {
    Tensor result(dtype, shape);
    const int64_t steps = is_float(dtype) ? 8 : 1;
    for (int64_t i = 0; i < result.size(); ++i) {
      const auto value = static_cast<double>(between(low * steps, high * steps));
      set_element(result, i, scalar(value / static_cast<double>(steps), dtype));
    }
    return result;
  }
  Value constant(const Tensor& tensor) { return builder_->constant(Constant::of(tensor)); }
  Value input(const Tensor& tensor) {
    inputs_.push_back(tensor);
    return given_.empty() ? builder_->input(type_of(tensor)) : given_[inputs_.size() - 1];
  }
  // An input, or a slice of a wider one.
  Value operand(DType dtype, Shape shape, int64_t low = -4, int64_t high = 4) {
    const int64_t axis = between(0, std::ssize(shape) - 1);
    const int64_t margin = one_of({0, 0, 3});
    shape[axis] += margin;
    return slice(input(tensor(dtype, shape, low, high)), axis, margin / 2, shape[axis] - margin);
  }
  // As it is, with an epilogue, or written into a wider tensor.
  Values dressed(Value y) {
    if (y.dtype() == DType::f32 && coin()) y = y * 2 + operand(y.dtype(), {y.dim(-1)});
    return {coin() ? concat({y, operand(y.dtype(), y.shape())}, -1) : y};
  }

  std::vector<Value> lower(Builder& builder, std::span<const Value> inputs) const override {
    return Case(formula_, seed_).build(builder, inputs);
  }

  void check(Compiler& one_thread, Compiler& three_threads) {
    Builder builder;
    const Values results = build(builder, {});
    const Graph graph = builder.finish(results);
    SCOPED_TRACE(testing::Message() << "seed " << seed_ << "\n" << text(graph));
    const std::vector<Tensor> expected = evaluate(graph, inputs_);
    const std::vector<Tensor> found = run(one_thread);
    const std::vector<Tensor> again = run(three_threads);
    for (size_t i = 0; i < found.size(); ++i) {
      expect_near(to_reals(found[i]), to_reals(expected[i]));
      EXPECT_EQ(std::memcmp(found[i].data(), again[i].data(), found[i].bytes()), 0);
    }
  }

 private:
  Values build(Builder& builder, std::span<const Value> inputs) {
    builder_ = &builder;
    given_ = inputs;
    random_.seed(seed_);
    return formula_(*this);
  }

  std::vector<Tensor> run(Compiler& compiler) const {
    PlanCache cache;
    Runner runner(compiler, cache, 0);
    std::vector<const Tensor*> operands;
    operands.reserve(inputs_.size());
    for (const Tensor& input : inputs_) operands.push_back(&input);
    runner.outermost().start(*this, operands);
    for (const StepSummary& step : summarize(runner.outermost().path(), compiler).steps) {
      EXPECT_FALSE(step.plain) << step.kind;
    }
    return runner.run(*this, inputs_);
  }

  static void expect_near(const std::vector<double>& found, const std::vector<double>& expected) {
    double largest = 1;
    for (const double x : expected)
      largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
    ASSERT_EQ(found.size(), expected.size());
    for (size_t i = 0; i < found.size(); ++i) {
      if (found[i] == expected[i] || (std::isnan(found[i]) && std::isnan(expected[i]))) continue;
      ASSERT_NEAR(found[i], expected[i], 1e-5 * largest) << "at " << i;
    }
  }

  Formula formula_;
  int seed_;
  std::mt19937_64 random_;
  Builder* builder_ = nullptr;
  std::span<const Value> given_;
  std::vector<Tensor> inputs_;
};

void check_cases(Case::Formula formula) {
  Compiler one_thread({.threads = 1});
  Compiler three_threads({.threads = 3});
  for (int seed = 0; seed < kCases && !testing::Test::HasFailure(); ++seed) {
    Case(formula, seed).check(one_thread, three_threads);
  }
}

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

// With a few infinities and NaNs.
Value wild(Case& c, const Shape& shape) {
  const Tensor x = c.tensor(DType::f32, shape);
  for (const float odd : {NAN, -NAN, INFINITY, -INFINITY, -0.F}) {
    if (c.coin()) x.as<float>()[c.between(0, x.size() - 1)] = odd;
  }
  return c.input(x);
}

TEST(CpuSweeps, Softmax) {
  check_cases([](Case& c) {
    const Shape shape = c.shape();
    const Value x = c.coin() ? c.operand(DType::f32, shape, -60, 60) : wild(c, shape);
    const int64_t axis = c.between(0, x.rank() - 1);
    return c.dressed(softmax(x, axis, c.coin()));
  });
}

TEST(CpuSweeps, Norm) {
  check_cases([](Case& c) {
    const Value x = c.operand(DType::f32, c.shape(), 0, 8);
    const Dims axes = some_axes(c, x.rank());
    return c.dressed(norm(x, axes, 1e-2, c.coin()));
  });
}

TEST(CpuSweeps, Reduce) {
  check_cases([](Case& c) {
    using enum Reduce::Kind;
    const DType dtype = any_number(c);
    const auto kind = c.one_of({sum, dtype == DType::f32 ? mean : sum, product, max, min});
    const Value x = c.operand(dtype, c.shape(), -1, 1);
    return c.dressed(reduce(kind, x, some_axes(c, x.rank())));
  });
}

TEST(CpuSweeps, Extremes) {
  check_cases([](Case& c) {
    using enum Reduce::Kind;
    const Shape shape = c.shape();
    const Value x = c.coin() ? c.operand(any_number(c), shape) : wild(c, shape);
    return c.dressed(emit(
        Reduce{c.one_of({argmax, argmin, max, min}), {c.between(0, x.rank() - 1)}, c.coin()}, {x}));
  });
}

TEST(CpuSweeps, Prefix) {
  check_cases([](Case& c) {
    const DType dtype = any_number(c);
    const Value x = c.operand(dtype, c.shape(), -1, 1);
    return c.dressed(emit(Prefix{c.between(0, x.rank() - 1), c.coin(), c.coin(), c.coin()}, {x}));
  });
}

TEST(CpuSweeps, TopK) {
  check_cases([](Case& c) {
    const Shape shape = c.shape();
    const Value x = c.coin() ? c.operand(any_number(c), shape) : wild(c, shape);
    const int64_t axis = c.between(0, x.rank() - 1);
    const int64_t k = c.between(1, std::min<int64_t>(x.dim(axis), c.one_of({3, 5000})));
    return x.builder().add(TopK{axis, k, c.coin()}, std::array{x});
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
    const Scatter op{static_cast<Scatter::Kind>(c.between(0, 4))};
    return c.dressed(emit(op, {x, indices, c.operand(dtype, shape)}));
  });
}

TEST(CpuSweeps, Resize) {
  check_cases([](Case& c) {
    const DType dtype = any_number(c);
    const Value x = c.operand(dtype, c.shape());
    std::vector<Resampling> axes;
    for (const int64_t axis : some_axes(c, x.rank())) {
      const int64_t taps = dtype == DType::f32 ? c.one_of({1, 2, 2, 4}) : 1;
      const Shape table{c.between(1, 2 * x.dim(axis)), taps};
      axes.push_back({axis, taps, to_integers(c.tensor(DType::i64, table, 0, x.dim(axis) - 1)),
                      to_reals(c.tensor(DType::f32, table, -1, 1))});
    }
    return c.dressed(resize(x, axes));
  });
}

TEST(CpuSweeps, Recurrent) {
  check_cases([](Case& c) {
    using enum Recurrent::Cell;
    const Recurrent op{c.one_of({rnn, lstm, gru, gru}), c.coin(), c.coin()};
    const int64_t size = c.one_of({1, 4, 16, 21, 64});
    const int64_t batch = c.one_of({1, 2, 7, 13});
    const int64_t gates = std::array{1, 4, 3}[static_cast<int>(op.cell)] * size;
    Values operands{c.operand(DType::f32, {c.between(1, 6), batch, gates}),
                    c.constant(c.tensor(DType::f32, {gates, size})) / 32,
                    c.operand(DType::f32, {batch, size}, -1, 1)};
    if (op.cell != rnn) {
      operands.push_back(c.operand(DType::f32, op.cell == gru ? Shape{size} : Shape{batch, size}));
    }
    Values results = operands[0].builder().add(op, operands);
    results[0] = c.dressed(results[0])[0];
    return results;
  });
}

}  // namespace
}  // namespace rabbet
