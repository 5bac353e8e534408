// The runtime on sources written here, for what Python cannot see.
#include <gtest/gtest.h>

#include <malloc.h>
#include <cstring>

#include <fstream>

#include "allocations.h"
#include "compile/footprint.h"
#include "ir/evaluate.h"
#include "ir/value_ops.h"
#include "runtime/runner.h"

namespace rabbet {
namespace {

using Lowering = std::function<std::vector<Value>(Builder&, std::span<const Value>)>;

// One float input of any shape, and one output.
struct LoweringSource : Source {
  LoweringSource(Lowering lowering, std::vector<Constant> first) : lowering(std::move(lowering)) {
    inputs = {{.name = "x", .has_rank = false}};
    outputs = {{.name = "y"}};
    state = std::move(first);
  }
  std::vector<Value> lower(Builder& builder, std::span<const Value> operands,
                           const Watcher& /*watch*/) const override {
    ++lowerings;
    return lowering(builder, operands);
  }

  Lowering lowering;
  mutable int lowerings = 0;
};

struct Rig {
  explicit Rig(Lowering lowering, std::vector<Constant> first = {}, int threads = 1)
      : source(std::make_shared<LoweringSource>(std::move(lowering), std::move(first))),
        compiler({.threads = threads}) {}

  Tensor run(const Tensor& x, Tensor y = {}) {
    runner.run(signature, {&x, 1}, {&y, 1}, state);
    return y;
  }
  Footprint footprint() { return footprint_of(runner.outermost().path(), compiler); }

  std::shared_ptr<LoweringSource> source;
  SignatureFunction signature{source, {}};
  Compiler compiler;
  PlanCache cache;
  State state{*source, compiler.state_home()};
  Runner runner{compiler, cache, 0};
};

Tensor vector_of(const std::vector<double>& elements) {
  return from_reals(DType::f32, {std::ssize(elements)}, elements);
}

Tensor noise(const Shape& shape) {
  Tensor tensor(DType::f32, shape);
  uint64_t seed = 0;
  for (float& x : tensor.as<float>()) x = static_cast<float>(mix(1, ++seed) % 200) / 1000 - 0.1F;
  return tensor;
}

// A small network with a branch that the data decides.
Lowering network() {
  const Constant filter = Constant::of(noise({64, 3, 3, 64}));
  const Constant matrix = Constant::of(noise({64, 4096}));
  return [=](Builder& builder, std::span<const Value> in) {
    Value x = maximum(conv(in[0], builder.constant(filter), {}), 0);
    builder.live = [&] { return std::vector{x}; };
    if (need_reals(reduce(Reduce::Kind::max, x, {0, 1, 2, 3}))[0] >= 0) {
      x = tanh(conv(x, builder.constant(filter), {}));
    }
    builder.live = {};
    x = reduce(Reduce::Kind::mean, x, {1, 2}, false);
    return std::vector{softmax(matmul(norm(x, {1}, 1e-5), builder.constant(matrix)), 1)};
  };
}

TEST(Runtime, AWarmRunAllocatesNothing) {
  for (const int threads : {1, 2}) {
    Rig rig(network(), {}, threads);
    const Tensor x = noise({1, 24, 24, 64});
    Tensor y = rig.run(x);
    const int64_t before = allocations();
    ASSERT_GT(before, 0);
    for (int i = 0; i < 3; ++i) rig.runner.run(rig.signature, {&x, 1}, {&y, 1}, rig.state);
    EXPECT_EQ(allocations(), before);
  }
}

// The process's writable memory, less what the heap holds unused. Under an emulator, only `maps`
// leaves out the emulator's own.
int64_t bytes_in_use() {
  std::ifstream maps("/proc/self/maps");
  int64_t bytes = 0;
  uint64_t first = 0, end = 0;
  char dash = 0;
  for (std::string rest; std::getline(maps >> std::hex >> first >> dash >> end, rest);) {
    if (rest.starts_with(" rw") && !rest.ends_with("[stack]"))
      bytes += static_cast<int64_t>(end - first);
  }
  return bytes - static_cast<int64_t>(mallinfo2().fordblks);
}

TEST(Runtime, ThePlanTellsTheBytesThatAreAllocated) {
  Rig rig(network());
  const Tensor x = noise({1, 96, 96, 64});
  const Tensor y(DType::f32, {1, 4096});
  const int64_t before = bytes_in_use();
  rig.run(x, y);
  const int64_t used = bytes_in_use() - before;
  const Footprint plan = rig.footprint();
  const int64_t planned = plan.weight_bytes + plan.arena_bytes + plan.scratch_bytes;
  EXPECT_GT(planned, 3 << 20);
  // The plans themselves, and mappings rounded up to pages.
  EXPECT_NEAR(used, planned, 96 << 10);
}

TEST(Runtime, LiveValuesAreNotComputedAgain) {
  Rig rig(network());
  rig.run(noise({1, 8, 8, 64}));
  int convolutions = 0;
  for (const auto& segment : rig.runner.outermost().path()) {
    for (const Step& step : segment->pieces.at(0).plan->steps) {
      for (const Stage& stage : step.stages) convolutions += stage.anchor.as<Conv>() ? 1 : 0;
    }
  }
  EXPECT_EQ(convolutions, 2);
}

TEST(Runtime, EachAnswerIsLoweredOnce) {
  Rig rig([](Builder& /*builder*/, std::span<const Value> in) {
    const Value first = slice(in[0], 0, 0, need_integers(pick(in[0], 0, 0))[0]);
    return std::vector{need_integers(pick(first, 0, 1) > 0)[0] != 0 ? first : -first};
  });
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(to_reals(rig.run(vector_of({2, 5, 7}))), (std::vector<double>{2, 5}));
    EXPECT_EQ(to_reals(rig.run(vector_of({3, 5, 7}))), (std::vector<double>{3, 5, 7}));
    EXPECT_EQ(to_reals(rig.run(vector_of({2, -5, 7}))), (std::vector<double>{-2, 5}));
    EXPECT_EQ(to_reals(rig.run(vector_of({2, 9, 1}))), (std::vector<double>{2, 9}));
  }
  EXPECT_EQ(rig.source->lowerings, 3);
}

TEST(Runtime, ShapesAndAnswersThatPassTheGuardsAreNotLoweredAgain) {
  Rig rig([](Builder& /*builder*/, std::span<const Value> in) {
    const Extent kept = need_extents(cast(pick(in[0], 0, 0), DType::i64))[0];
    return std::vector{slice(in[0], 0, in[0].dim(0) - kept, kept) * in[0].dim(0)};
  });
  EXPECT_EQ(to_reals(rig.run(vector_of({2, 5, 7}))), (std::vector<double>{15, 21}));
  EXPECT_EQ(to_reals(rig.run(vector_of({3, 1, 2, 3}))), (std::vector<double>{4, 8, 12}));
  EXPECT_EQ(to_reals(rig.run(vector_of({2, 0, 0, 1, 2}))), (std::vector<double>{5, 10}));
  EXPECT_EQ(rig.source->lowerings, 1);
  EXPECT_EQ(to_reals(rig.run(vector_of({1, 5, 7}))), (std::vector<double>{21}));
  EXPECT_EQ(rig.source->lowerings, 2);
  EXPECT_THROW(rig.run(vector_of({4, 5, 7})), Error);
}

TEST(Runtime, OldSegmentsAreDroppedAndTheirOutlineStays) {
  Rig rig([](Builder& /*builder*/, std::span<const Value> in) { return std::vector{-in[0]}; });
  const auto run_sizes = [&](int first, int end) {
    // A shape that comes again after its trial is kept longer.
    for (int size = first; size < end; ++size) {
      for (const int each : {size, size + 8})
        rig.run(Tensor(DType::f32, {each % 64 + 2, each / 64 + 2}));
    }
    return rig.cache.plan_bytes();
  };
  const int64_t full = run_sizes(0, 2000);
  EXPECT_LE(run_sizes(2000, 4000), full * 101 / 100);
  EXPECT_EQ(rig.source->lowerings, 1);
}

TEST(Runtime, OldPlansAreDropped) {
  Rig rig([](Builder& /*builder*/, std::span<const Value> in) {
    return std::vector{-reshape(in[0], Shape(in[0].shape()))};
  });
  constexpr int kShapes = 4000;
  const Tensor often = noise({1});
  for (int size = 1; size <= kShapes; ++size) {
    rig.run(Tensor(DType::f32, {size % 64 + 1, size / 64 + 1}));
    rig.run(often);
  }
  EXPECT_EQ(rig.source->lowerings, kShapes + 1);
  rig.run(Tensor(DType::f32, {2, 1}));
  EXPECT_EQ(rig.source->lowerings, kShapes + 2);
}

TEST(Runtime, AFailedRunLeavesTheState) {
  Rig rig(
      [](Builder& /*builder*/, std::span<const Value> in) {
        const Value next = in[1] + 1;
        return std::vector{gather(next, cast(in[0], DType::i64), 0), next};
      },
      {Constant::of(vector_of({10, 20}))});
  EXPECT_EQ(to_reals(rig.run(vector_of({0})))[0], 11);
  EXPECT_THROW(rig.run(vector_of({2})), Error);
  EXPECT_EQ(to_reals(rig.run(vector_of({1})))[0], 22);
  rig.state.reset();
  EXPECT_EQ(to_reals(rig.run(vector_of({1})))[0], 21);
}

TEST(Runtime, BuffersMayOverlapOrBeMisaligned) {
  Rig rig([](Builder& /*builder*/, std::span<const Value> in) {
    return std::vector{slice(in[0], 0, 99, 100, -1) * 2};
  });
  std::vector<std::byte> memory(1024);
  for (const auto& [from, to] : {std::pair{0, 0}, {0, 40}, {40, 0}, {1, 512}, {0, 513}, {3, 6}}) {
    const Tensor x(DType::f32, {100}, &memory[from]);
    for (int i = 0; i < 100; ++i) set_element(x, i, {.real = 1.0 * i});
    rig.run(x, Tensor(DType::f32, {100}, &memory[to]));
    std::vector<float> y(100);
    std::memcpy(y.data(), &memory[to], sizeof(float) * y.size());
    for (int i = 0; i < 100; ++i) ASSERT_EQ(y[i], 2 * (99 - i)) << from << " " << to;
  }
}

// Passes Prefix on, as a GPU does with what it has no kernel for.
TEST(Runtime, ASplitTakesTheFewestSubgraphs) {
  Builder builder;
  const Value x = builder.input({DType::f32, {4}});
  const Value early = emit(Prefix{0}, {x});
  const Value late = emit(Prefix{0, true}, {x});
  Subgraph whole{builder.finish(std::array{exp(x) + early * late, early}), {0}, {1, 2}};
  std::vector<Side> sides;
  sides.reserve(whole.graph.nodes.size());
  for (const Node& node : whole.graph.nodes) {
    sides.push_back(node.as<Prefix>() ? Side::rejected : Side::accepted);
  }
  Outline outline;
  outline.first_slot = 3;
  const auto parts = split(whole, sides, outline);
  ASSERT_EQ(parts.size(), 2);
  EXPECT_EQ(parts[0].first, Side::rejected);
  EXPECT_EQ(parts[0].second.outputs, (std::vector<Slot>{2, 3}));
  EXPECT_EQ(parts[1].second.inputs, (std::vector<Slot>{0, 2, 3}));
  EXPECT_EQ(parts[1].second.outputs, (std::vector<Slot>{1}));
}

}  // namespace
}  // namespace rabbet
