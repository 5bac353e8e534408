#include "plan/planner.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "ir/evaluate.h"
#include "ir/value_ops.h"
#include "plan_checker.h"
#include "random_graph.h"
#include "sample.h"

namespace rabbet {
namespace {

// With a seed, what it fuses and the layouts that it takes are arbitrary. With 0, it fuses all.
class ToyTarget : public Target {
 public:
  explicit ToyTarget(uint32_t seed = 0, bool bands = false) : seed_(seed), bands_(bands) {}

  bool supports(const Graph&, const Stage& stage) const override {
    if (stage.anchor.as<TopK>()) return false;
    return seed_ == 0 || !(stage.prologue || stage.epilogue) || draw(stage, 0) % 4 != 0;
  }
  Layout layout(const Graph&, const Stage& stage, ValueId value) const override {
    if (is_copy(stage)) return Layout::any;
    using enum Layout;
    constexpr Layout kDrawn[] = {dense, pitched, rows, any, any, any, any};
    if (seed_ != 0) return kDrawn[draw(stage, value) % std::size(kDrawn)];
    const bool multiplied = !stage.anchor.as<Map>() && value == stage.anchor.inputs[0];
    return multiplied ? Layout::pitched : Layout::any;
  }
  std::optional<RowUse> row_use(const Graph&, const Stage& stage) const override {
    const Node& node = stage.anchor;
    if (bands_ && node.as<Map>()) return RowUse{};
    if (!bands_ || !(node.as<Conv>() || node.as<Pool>())) return {};
    const Window& window = node.as<Conv>() ? node.as<Conv>()->window : node.as<Pool>()->window;
    return RowUse{window.strides[0], window.before[0], window.reach(0), draw(stage, 1) % 4 ? 1 : 2};
  }
  Cost cost(const Graph&, const Stage& stage, int64_t rows) const override {
    const double seconds = 1 + (rows > 0 ? 0.1 / static_cast<double>(rows) : 0);
    return stage.frugal ? Cost{seconds * 1.1, 64, 100} : Cost{seconds, 256, 400};
  }
  int threads() const override { return 1 + static_cast<int>(seed_ % 3); }
  int64_t busy_threads(const Graph&, const Stage& stage) const override {
    return draw(stage, 2) % 8 != 0 ? 1 : 0;
  }

 private:
  uint64_t draw(const Stage& stage, uint64_t salt) const {
    return mix(mix(seed_, hash(stage.anchor.op)), salt);
  }

  uint32_t seed_;
  bool bands_;
};

Plan verified(const Graph& graph, const Target& target = ToyTarget(),
              const PlanOptions& options = {}) {
  Plan plan = make_plan(graph, target, options);
  check_plan(graph, plan);
  const std::vector<Tensor> inputs = random_inputs(graph);
  const std::vector<Tensor> wanted = evaluate(graph, inputs), found = run_plan(plan, inputs);
  for (size_t i = 0; i < wanted.size(); ++i) EXPECT_EQ(to_reals(found[i]), to_reals(wanted[i]));
  return plan;
}

int64_t count_steps(const Plan& plan, std::string_view kind) {
  return std::count_if(plan.steps.begin(), plan.steps.end(),
                       [&](const Step& step) { return kind_of(step) == kind; });
}

class Planner : public testing::Test {
 protected:
  Value input(const Shape& shape) { return builder.input({DType::f32, shape}); }
  // A 1x1 convolution that is like no other.
  Value project(Value x, int64_t channels) {
    return conv(x, full(builder, DType::f32, {channels, 1, 1, x.dim(3)}, 1.0 / ++weights), {});
  }
  Graph finish(std::initializer_list<Value> outputs) { return builder.finish(outputs); }

  Builder builder;
  int weights = 0;
};

TEST_F(Planner, RandomViews) {
  int64_t guests = 0;
  for (const uint32_t seed : sampled_seeds(2000)) {
    if (HasFailure()) break;
    const Graph graph = random_views(seed);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + text(graph));
    const PlanOptions options{.fuse = seed % 7 != 0, .alias = seed % 11 != 0};
    const ToyTarget target(seed % 2 ? seed : 0, true);
    EXPECT_NO_THROW(guests +=
                    std::ranges::count_if(verified(graph, target, options).steps, &Step::is_guest));
  }
  EXPECT_GT(guests, 0);
}

TEST_F(Planner, RandomNetworksInBands) {
  int64_t chains = 0;
  for (uint32_t seed = 0; seed < seeds(150) && !HasFailure(); ++seed) {
    const Graph graph = random_network(seed);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + text(graph));
    const ToyTarget target(seed % 4 ? seed : 0, true);
    EXPECT_NO_THROW(chains +=
                    count_steps(verified(graph, target, {.least_memory = true}), "bands"));
  }
  EXPECT_GT(chains, int64_t{seeds(150) / 2});
}

TEST_F(Planner, CheckerNoticesDamage) {
  const Value x = project(input({1, 32, 4, 4}), 4), wide = project(x, 64);
  const Value y = pool(wide, {Pool::Kind::max, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}});
  const Graph graph = finish({project(y, 4)});

  Plan plan = verified(graph);
  plan.places[plan.steps[1].stages[0].anchor.outputs[0]].offset += 1;
  EXPECT_THROW(check_plan(graph, plan), Error);
  plan = verified(graph);
  for (Buffer& buffer : plan.buffers) buffer.offset = 0;
  EXPECT_THROW(check_plan(graph, plan), Error);
  plan = verified(graph);
  std::swap(plan.steps[1], plan.steps[2]);
  EXPECT_THROW(check_plan(graph, plan), Error);
  plan = verified(graph, ToyTarget(0, true), {.least_memory = true});
  for (Place& place : plan.places) place.ring -= place.ring > 1;
  EXPECT_THROW(check_plan(graph, plan), Error);
}

TEST_F(Planner, DenseBlockSharesOneBuffer) {
  const Value x = input({2, 4, 4, 3});
  std::vector<Value> features{project(x, 4), project(x, 4)};
  for (int i = 0; i < 4; ++i) features.push_back(project(tanh(concat(features, 3)), 4));
  const Plan plan = verified(finish({project(concat(features, 3), 2)}));
  EXPECT_EQ(plan.steps.size(), 7);
  EXPECT_EQ(plan.arena_bytes, 2 * 4 * 4 * 24 * 4);
}

TEST_F(Planner, ChannelShuffleRidesOnItsNeighbour) {
  Value x = project(input({1, 4, 4, 3}), 8);
  for (int i = 0; i < 3; ++i) {
    const std::vector halves{slice(x, 3, 0, 4), project(slice(x, 3, 4, 4), 4)};
    x = reshape(stack(halves, 4), x.shape());
  }
  EXPECT_EQ(verified(finish({project(x, 2)})).steps.size(), 5);
}

TEST_F(Planner, HeadsAreWrittenInTheOrderThatTheReshapeNeeds) {
  const Value heads = transpose(softmax(input({2, 3, 4, 5}), 3), {0, 2, 1, 3});
  EXPECT_EQ(verified(finish({project(reshape(heads, {2, 1, 4, 15}), 2)})).steps.size(), 2);
}

TEST_F(Planner, ResidualSumsWorkInPlace) {
  Value x = project(input({1, 4, 4, 3}), 16);
  for (int i = 0; i < 3; ++i) x = x + project(project(x, 1), 16);
  EXPECT_EQ(verified(finish({project(x, 2)})).arena_bytes, 4 * 4 * (16 + 1) * 4);
}

TEST_F(Planner, BranchesRunOneAfterTheOther) {
  const Value x = input({1, 4, 4, 3}), a = project(x, 64), b = project(x, 64);
  const Plan plan = verified(finish({project(a, 1), project(b, 1)}));
  EXPECT_EQ(plan.arena_bytes, 4 * 4 * 64 * 4);
}

TEST_F(Planner, UnsupportedPrimitiveIsNamed) {
  builder.names = {"best"};
  const Graph graph = finish({emit(TopK{0, 1}, {input({4})})});
  try {
    make_plan(graph, ToyTarget(), {.backend = "toy"});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::unsupported);
    EXPECT_TRUE(std::string_view(error.what()).starts_with("node 'best': the toy backend"));
  }
}

}  // namespace
}  // namespace rabbet
