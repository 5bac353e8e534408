// Seeded formulas on the CPU backend, beside the plain evaluator.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "ir/evaluate.h"
#include "ir/value_ops.h"
#include "report/summary.h"
#include "run_function.h"
#include "runtime/runner.h"
#include "sample.h"

namespace rabbet {

using Values = std::vector<Value>;

// One seeded case: a formula over random inputs, some of them views and some results in a Concat.
class Case : public Function {
 public:
  using Formula = std::function<Values(Case&)>;
  Case(Formula formula, uint32_t seed) : formula_(std::move(formula)), seed_(seed) {}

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

  Window window(size_t axes) {
    Window w;
    for (size_t i = 0; i < axes; ++i) {
      w.size.push_back(between(1, 3));
      w.strides.push_back(one_of({1, 1, 2}));
      w.dilations.push_back(one_of({1, 1, 2}));
      w.before.push_back(between(0, w.size[i] - 1));
      w.after.push_back(between(0, w.size[i] - 1));
    }
    return w;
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
  // With a few infinities and NaNs.
  Value wild(const Shape& shape) {
    const Tensor x = tensor(DType::f32, shape);
    for (const float odd : {NAN, -NAN, INFINITY, -INFINITY, -0.F}) {
      if (coin()) x.as<float>()[between(0, x.size() - 1)] = odd;
    }
    return input(x);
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

  // Holds each element of the one result to an error relative to itself, down to denormals.
  void check_each(Compiler& compiler, double tolerance) {
    Builder builder;
    const Values results = build(builder, {});
    const std::vector<double> expected = to_reals(evaluate(builder.finish(results), inputs_)[0]);
    const std::vector<double> found = to_reals(run(compiler)[0]);
    for (size_t i = 0; i < found.size(); ++i) {
      if (found[i] == expected[i] || (std::isnan(found[i]) && std::isnan(expected[i]))) continue;
      ASSERT_NEAR(found[i], expected[i], tolerance * std::max(std::abs(expected[i]), 1e-37))
          << "seed " << seed_ << " at " << to_reals(inputs_[0])[i];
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
    return run_function(runner, *this, inputs_);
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
  uint32_t seed_;
  std::mt19937_64 random_;
  Builder* builder_ = nullptr;
  std::span<const Value> given_;
  std::vector<Tensor> inputs_;
};

inline void check_cases(const Case::Formula& formula, uint32_t cases = 120,
                        Precision precision = Precision::f32) {
  Compiler one_thread({.threads = 1, .precision = precision});
  Compiler three_threads({.threads = 3, .precision = precision});
  for (const uint32_t seed : sampled_seeds(cases)) {
    if (testing::Test::HasFailure()) break;
    Case(formula, seed).check(one_thread, three_threads);
  }
}

}  // namespace rabbet
