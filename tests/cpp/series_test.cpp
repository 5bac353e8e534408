// One draft serves a series of shapes. Each plan that it gives is checked against the graph that
// lowering would have made for that very shape.
#include <random>

#include <gtest/gtest.h>

#include "backend/cpu/cpu.h"
#include "ir/trace.h"
#include "plan_checker.h"
#include "random_graph.h"
#include "sample.h"

namespace rabbet {
namespace {

using Recipe = std::function<Graph(const Extents&)>;

struct Traced {
  Traced(const Recipe& recipe, const Shape& shape, size_t varying, const Backend& backend) {
    Trace trace;
    Extents extents;
    for (const int64_t extent : shape)
      extents.push_back(trace.observe(extent, extents.size() < varying));
    const Graph prepared = backend.prepare(recipe(extents));
    graph = at_present(prepared);
    draft = make_draft(prepared, backend);
    formulas = trace.take({}, trace.mark());
  }

  Graph graph;
  std::optional<Draft> draft;
  Formulas formulas;
};

// Gives the number of shapes that an earlier one's draft has served.
int check_series(const Recipe& recipe, std::span<const Shape> shapes, size_t varying, int threads) {
  const auto backend = kCpuBackend.open("cpu", {threads});
  std::deque<Traced> known;
  int served = 0;
  for (const Shape& shape : shapes) {
    SCOPED_TRACE(text(shape));
    Traced fresh(recipe, shape, varying, *backend);
    Valuation valuation;
    const auto fits = [&](const Traced& each) { return each.formulas.evaluate(shape, valuation); };
    const auto found = std::ranges::find_if(known, fits);
    if (found == known.end()) {
      EXPECT_TRUE(fits(fresh));
      EXPECT_NO_THROW(check_plan(fresh.graph, make_plan(*fresh.draft, valuation, *backend)));
      known.push_back(std::move(fresh));
      continue;
    }
    const Plan plan = make_plan(*found->draft, valuation, *backend);
    EXPECT_NO_THROW(check_plan(fresh.graph, plan)) << text(fresh.graph);
    EXPECT_LE(plan.arena_bytes, lower_bound(plan.buffers) * 11 / 10);
    ++served;
  }
  return served;
}

std::vector<Shape> random_shapes(uint32_t seed, const Shape& least, const Shape& most) {
  std::mt19937 random(seed);
  std::vector<Shape> shapes(12, least);
  for (Shape& shape : shapes) {
    for (size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] += random() % (most[axis] - least[axis] + 1);
  }
  return shapes;
}

TEST(Series, RandomViews) {
  int served = 0, series = 0;
  for (const uint32_t seed : sampled_seeds(200)) {
    if (HasFailure()) break;
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Recipe recipe = [seed](const Extents& shape) { return random_views(seed, shape); };
    const size_t varying = 1 + seed % 4;
    Shape least{1, 1, 1, 1}, most{7, 6, 5, 5};
    for (size_t axis = varying; axis < 4; ++axis) least[axis] = most[axis] = 3;
    served += check_series(recipe, random_shapes(seed, least, most), varying, 1);
    ++series;
  }
  EXPECT_GT(served, series);
}

TEST(Series, RandomNetworks) {
  int served = 0, series = 0;
  for (const uint32_t seed : sampled_seeds(30)) {
    if (HasFailure()) break;
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Recipe recipe = [seed](const Extents& shape) { return random_network(seed, shape); };
    served += check_series(recipe, random_shapes(seed, {1, 1, 30, 3}, {2, 90, 70, 3}), 3,
                           1 + series++ % 3);
  }
  EXPECT_GT(served, 4 * series);
}

TEST(Trace, SumsAndProductsThatAreAlwaysEqualAreOneFormula) {
  Trace trace;
  const Extent n = trace.observe(6, true), m = trace.observe(6, true);
  EXPECT_TRUE(always_equal((n + 1) * (n - 1), n * n - 1));
  EXPECT_TRUE(always_equal((n + 1) * 12 * m / (m * 4), 3 * n + 3));
  EXPECT_FALSE(always_equal(n, m));
  EXPECT_FALSE(always_divides(3, n));
  EXPECT_TRUE(n == m);
  EXPECT_TRUE(always_equal(n * n, m * n));
}

TEST(Trace, GuardsPassTheNumbersThatWouldGoTheSameWay) {
  Trace trace;
  const Extent n = trace.observe(10, true), m = trace.observe(5, true);
  EXPECT_TRUE(n % 2 == 0 && n > m);
  const Extent cube = n * n * n;
  const Formulas formulas = trace.take({}, trace.mark());
  Valuation valuation;
  for (const Dims& other : {Dims{11, 5}, {4, 5}, {10, 1}, {10, 0}, {10}, {10, 5, 5}, {1 << 22, 5}})
    EXPECT_FALSE(formulas.evaluate(other, valuation)) << text(other);
  ASSERT_TRUE(formulas.evaluate(Dims{4, 3}, valuation));
  EXPECT_EQ(valuation(cube), 64);
}

}  // namespace
}  // namespace rabbet
