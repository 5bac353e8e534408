// Loops on the host, for what Python cannot see.
#include "ops/loop.h"

#include <gtest/gtest.h>

#include "allocations.h"
#include "ir/evaluate.h"
#include "ops/ranges.h"
#include "run_function.h"
#include "runtime/runner.h"

namespace rabbet {
namespace {

// turns, x -> h, y, where turn i has h = tanh(h + x[i:i+1] + x[i]) and y[i] = h.
struct RowWriter : Function {
  std::vector<Value> lower(Builder& builder, std::span<const Value> inputs) const override {
    const auto turn = [](Builder& /*builder*/, const LoopOperands& given) {
      const Value i = given.turns, x = given.fixed[0];
      const AxisRange range = range_between(0, i, i + 1, 1);
      const Value h = tanh(given.carried[0] + slice_ranges(x, {&range, 1}) + given.scanned[0]);
      const Value y = scatter_nd(given.carried[1], reshape(i, {1, 1}), h, Scatter::Kind::replace);
      return LoopResults{.carried = {h, y}, .stacks = {{h}}};
    };
    const Value x = inputs[1];
    const LoopOperands operands{
        .turns = inputs[0], .carried = {slice(x, 0, 0, 1), x}, .scanned = {x}, .fixed = {x}};
    return loop_on_host(builder, {1, turn, 1}, operands).carried;
  }
};

TEST(Loop, MoreTurnsAllocateNoMore) {
  Compiler compiler({.threads = 1});
  PlanCache cache;
  Runner runner(compiler, cache, 0);
  const RowWriter function;
  const Tensor x = from_reals(DType::f32, {1000, 4}, std::vector<double>(4000, 0.5));
  const auto allocations_for = [&](int64_t turns) {
    const std::array operands{from_integers(DType::i64, {}, {&turns, 1}), x};
    run_function(runner, function, operands);
    const int64_t before = allocations();
    run_function(runner, function, operands);
    return allocations() - before;
  };
  EXPECT_EQ(allocations_for(1000), allocations_for(10));
}

}  // namespace
}  // namespace rabbet
