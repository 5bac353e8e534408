// Each graph is evaluated before and after the passes; most tests also pin the form that it takes.
#include "passes/passes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "ir/evaluate.h"
#include "ir/value_ops.h"
#include "sample.h"

namespace rabbet {
namespace {

using enum DType;

class Passes : public testing::Test {
 protected:
  int64_t below(int64_t n) { return static_cast<int64_t>(random_() % n); }

  Tensor noise(const Type& type) {
    std::vector<double> elements(type.size());
    for (double& e : elements) {
      e = is_float(type.dtype)    ? static_cast<double>(below(2001) - 1000) / 500
          : type.dtype == boolean ? static_cast<double>(below(2))
          : type.dtype == i16     ? static_cast<double>(below(65536) - 32768)
                                  : static_cast<double>(below(256) - (type.dtype == u8 ? 0 : 128));
    }
    return from_reals(type.dtype, type.shape, elements);
  }
  Value input(const Shape& shape, DType dtype = f32) { return builder_->input({dtype, shape}); }
  Value weight(Shape shape, DType dtype = f32) {
    return builder_->constant(Constant::of(noise({dtype, std::move(shape)})));
  }
  // As the ONNX importer lowers it.
  Value conv_nchw(Value x, int64_t channels) {
    const Value y = conv(channels_last(x), weight({channels, 1, 1, x.dim(1)}), {});
    return channels_first(y) + weight({channels, 1, 1});
  }
  Value decode(Value q, double scale, double zero) {
    return dequantize(q, full(*builder_, f32, {}, scale), literal(q, zero));
  }
  Value encode(Value x, double scale, double zero) {
    return quantize(x, literal(x, scale), full(*builder_, i8, {}, zero));
  }

  // The optimized graph's nodes, but for reshapes, once its results have been checked.
  std::string optimized(const std::vector<Value>& outputs, double tolerance = 1e-5) {
    const Graph before = builder_->finish(outputs);
    builder_ = std::make_unique<Builder>();
    after_ = optimize(before, options_);
    std::vector<Tensor> inputs;
    inputs.reserve(before.inputs.size());
    for (ValueId id : before.inputs) inputs.push_back(noise(before.type(id)));
    const auto expected = evaluate(before, inputs), found = evaluate(after_, inputs);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_EQ(type_of(expected[i]), type_of(found[i]));
      const auto a = to_reals(expected[i]), b = to_reals(found[i]);
      double largest = 1;
      for (double e : a) largest = std::max(largest, std::abs(e));
      const double most = is_float(found[i].dtype()) ? tolerance * largest : tolerance;
      EXPECT_TRUE(std::equal(a.begin(), a.end(), b.begin(), b.end(),
                             [&](double x, double y) { return std::abs(x - y) <= most; }))
          << text(before) << text(after_);
    }
    std::string form;
    for (const Node& node : after_.nodes) {
      if (node.as<Reshape>()) continue;
      form += (form.empty() ? "" : " ") + std::string(name_of(node.op));
    }
    return form;
  }

  // The operations of the last graph's only Map.
  std::string formula() const {
    const std::string line = text(after_);
    return line.substr(0, line.find(' '));
  }

  Value random_step(const std::vector<Value>& pool);

  std::mt19937 random_{1};
  std::unique_ptr<Builder> builder_ = std::make_unique<Builder>();
  PassOptions options_{.keeps = [](const Graph&, const Node& node) {
    return !node.as<Quantize>() && !node.as<Dequantize>();
  }};
  Graph after_;
};

Value Passes::random_step(const std::vector<Value>& pool) {
  const Value x = pool[std::max(below(std::ssize(pool)), below(std::ssize(pool)))];
  const int64_t axis = below(x.rank()), extent = x.dim(axis);
  Value like = x;
  for (Value other : pool) like = other.shape() == x.shape() && below(2) ? other : like;
  Dims dims = iota(x.rank());
  const int64_t choice = below(x.size() > 400 ? 13 : 18);
  switch (choice) {
    case 0:
    case 1:
      std::shuffle(dims.begin(), dims.end(), random_);
      return transpose(x, dims);
    case 2:
      dims = x.shape();
      if (extent % 2 == 0 && x.rank() < 5) {
        dims[axis] /= 2;
        dims.insert(dims.begin() + axis + below(2), 2);
      } else if (axis > 0) {
        dims[axis - 1] *= extent;
        dims.erase(dims.begin() + axis);
      }
      return reshape(x, dims);
    case 3:
      return x.rank() < 5 ? unsqueeze(x, axis) : pick(x, axis, extent - 1);
    case 4:
      return slice(x, axis, extent - 1, (extent + 1) / 2, -2);
    case 5:
      return tanh(x * like);
    case 6:
      return x + along(weight({extent}), axis, x.rank());
    case 7:
      return x - reduce(Reduce::Kind::mean, like, {axis, below(x.rank())});
    case 8:
      return softmax(x, axis) + like;
    case 9:
      return x.rank() < 2 ? x : matmul(x, weight({x.dim(-1), 1 + below(4)})) * 0.25 + 1;
    case 10:
      return cast(cast(like, i8), f32) * 0 + maximum(x, like);
    case 11:
      return emit(Prefix{axis}, {x}) / static_cast<double>(extent);
    case 12:
      return resize(x, std::array{ResizedAxis{axis, 2, 2, {extent}, [](std::span<const int64_t> n) {
                                                return Resampling{{0, n[0] - 1, 0, 0},
                                                                  {.5, .5, 1, 0}};
                                              }}});
    case 13:
    case 14:
      return concat({x, like}, axis);
    case 15:
      dims.assign(x.rank(), 0);
      dims[axis] = 1;
      return pad(x, dims, dims);
    case 16:
      return x.rank() > 4 ? x : gather(x, reshape(integers(*builder_, Dims{0, -1}), {2, 1}), axis);
    default:
      dims = x.shape();
      dims[axis] = extent == 1 ? 3 : extent;
      return broadcast_to(x, dims);
  }
}

TEST_F(Passes, RandomGraphsKeepTheirResults) {
  for (uint32_t trial = 0; trial < seeds(1500) && !HasFailure(); ++trial) {
    options_.max_instructions = trial % 3 == 0 ? 6 : 64;
    std::vector<Value> pool{input({2, 4, 1, 3}), input({2, 4, 1, 3})};
    for (int i = 0; i < 24; ++i) pool.push_back(random_step(pool));
    optimized({pool.back(), pool[below(26)], pool[20], pool[22], pool[24]}, 1e-4);
  }
}

TEST_F(Passes, ANetworkIsChannelsLastThroughout) {
  const Value a = maximum(conv_nchw(input({1, 3, 4, 5}), 8), 0);
  const Value gate = sigmoid(conv_nchw(reduce(Reduce::Kind::mean, a, {2, 3}), 8));
  const Value joined = concat({a * gate, conv_nchw(a, 8) + a}, 1);
  EXPECT_EQ(optimized({conv_nchw(pad(joined, {0, 0, 1, 1}, {0, 0, 0, 2}), 2)}),
            "view conv map reduce conv map map conv map concat conv map view");
}

TEST_F(Passes, AChannelShuffleIsAConcat) {
  const Value x = input({1, 3, 4, 5});
  const Value halves = reshape(concat({conv_nchw(x, 8), conv_nchw(x, 8)}, 1), {1, 2, 8, 4, 5});
  const Value shuffled = reshape(transpose(halves, {0, 2, 1, 3, 4}), {1, 16, 4, 5});
  EXPECT_EQ(optimized({channels_last(conv_nchw(shuffled, 2))}),
            "view conv map conv map concat conv map");
}

TEST_F(Passes, AMapMovesUpToItsAnchor) {
  const Value y = reshape(matmul(input({6, 4}), weight({4, 8})), {2, 3, 8});
  EXPECT_EQ(optimized({tanh(transpose(y, {2, 0, 1}) + weight({8, 1, 1}))}), "matmul map view");
  EXPECT_EQ(after_.nodes[1].inputs[0], after_.nodes[0].outputs[0]);
}

TEST_F(Passes, ABroadcastOperandIsNotComputedAtTheLargerSize) {
  EXPECT_EQ(optimized({input({4, 8}) * exp(input({1, 8})) + 1}), "map map");
}

TEST_F(Passes, MapsOfInputsJoinAcrossABroadcast) {
  EXPECT_EQ(optimized({input({4, 6}) * input({4, 6}) + input({4, 1})}), "map");
}

TEST_F(Passes, APointwiseDepthwiseConvIsAProduct) {
  EXPECT_EQ(optimized({conv(input({1, 3, 4, 6}), weight({6, 1, 1, 1}), {}, 6)}), "map");
}

TEST_F(Passes, ASearchAmongOneElementIsAMap) {
  EXPECT_EQ(optimized({cast(reduce(Reduce::Kind::argmax, input({1}), {0}), i32)}), "map");
}

TEST_F(Passes, ActivationsAreRecovered) {
  auto expect = [&](const char* name, Value (*function)(Value)) {
    optimized({function(input({64}) * 4)});
    EXPECT_EQ(formula(), std::string("map.mul.") + name);
  };
  expect("silu", [](Value x) { return sigmoid(x) * x; });
  expect("gelu", [](Value x) { return x * (map(Opcode::erf, x / std::sqrt(2)) + 1) * 0.5; });
  expect("gelu", [](Value x) { return x * (0.5 * (1 + map(Opcode::erf, x * std::sqrt(0.5)))); });
  expect("gelu_tanh", [](Value x) {
    return 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * map(Opcode::pow, {x, 3}))));
  });
  expect("hard_swish", [](Value x) { return x * minimum(maximum(x + 3, 0), 6) / 6; });
  expect("hard_swish", [](Value x) { return x * clamp(x * (1. / 6) + 0.5, 0, 1); });
  expect("mul.add.clamp.mul", [](Value x) { return x * clamp(x * 0.2 + 0.5, 0, 1); });
}

TEST_F(Passes, AffineStepsAfterAProductAreOne) {
  const Value y = matmul(input({3, 4}), weight({4, 8})) + weight({8});
  optimized({((y - weight({8})) / 3 * weight({8}) + weight({8}))});
  EXPECT_NE(text(after_).find("map.mul.add "), std::string::npos) << text(after_);
}

TEST_F(Passes, AnAddThatEnlargesIsNoBias) {
  optimized({(matmul(input({3, 3}), weight({3, 1})) + weight({1, 4})) * 2 + 1});
}

TEST_F(Passes, APadDoesNotFoldIntoAMaxPool) {
  for (auto kind : {Pool::Kind::max, Pool::Kind::average}) {
    const Value x = pad(input({1, 3, 3, 2}), {0, 1, 1, 0}, {0, 1, 1, 0});
    EXPECT_EQ(optimized({pool(x, {kind, {.size = {2, 2}}})}),
              kind == Pool::Kind::max ? "pad pool" : "pool");
  }
}

TEST_F(Passes, APointwiseConvTakesTheSmallerMap) {
  const auto pointwise = [&](Value x) { return conv(x, weight({3, 1, 1, 4}), {}); };
  const auto pooled = [&](Pool::Kind kind, int64_t padding) {
    const Window window{{2, 2}, {2, 2}, {1, 1}, {padding, 0}, {0, 0}};
    return pool(pointwise(input({2, 6, 5, 4})) + weight({3}), {kind, window, true});
  };
  EXPECT_EQ(optimized({pooled(Pool::Kind::average, 0)}), "pool conv map");
  EXPECT_EQ(optimized({pooled(Pool::Kind::average, 1)}), "conv map pool");
  EXPECT_EQ(optimized({pooled(Pool::Kind::max, 0)}), "conv map pool");

  const auto resized = [&](int64_t axis, int64_t extent) {
    const auto table = [extent](std::span<const int64_t>) {
      Resampling taps;
      for (int64_t i = 0; i < 2 * extent; ++i) {
        taps.indices.push_back(i % 3);
        taps.weights.push_back(0.1 * static_cast<double>(i));
      }
      return taps;
    };
    const ResizedAxis axes[] = {{axis, 2, extent, {}, table}};
    return pointwise(resize(input({1, 3, 3, axis == 3 ? 3 : 4}), axes));
  };
  EXPECT_EQ(optimized({resized(1, 6)}), "conv resize");
  EXPECT_EQ(optimized({resized(1, 2)}), "resize conv");
  EXPECT_EQ(optimized({resized(3, 4)}), "resize conv");
}

TEST_F(Passes, HalvesAreWidenedButCastsStillRound) {
  const Value rows = gather(weight({100, 8}, f16), cast(input({3}, boolean), i32), 0);
  EXPECT_EQ(optimized({matmul(rows, weight({8, 4}, f16))}, 2e-3), "map gather map matmul map");
  EXPECT_EQ(after_.dtype(after_.nodes[1].outputs[0]), f16);
  EXPECT_EQ(after_.dtype(after_.nodes[3].outputs[0]), f32);
  optimized({cast(cast(input({32}), bf16), f32)}, 0);
}

TEST_F(Passes, NormsAreRecovered) {
  auto layer_norm = [](Value x) {
    const Value d = x - reduce(Reduce::Kind::mean, x, {-1});
    return d / sqrt(reduce(Reduce::Kind::mean, map(Opcode::pow, {d, 2}), {-1}) + 1e-5);
  };
  EXPECT_EQ(optimized({layer_norm(input({3, 8})) * weight({8})}), "norm map");
  EXPECT_EQ(optimized({layer_norm(input({1, 1})) * weight({2})}), "norm map");
  const Value x = input({3, 8});
  EXPECT_EQ(optimized({x * (1 / sqrt(reduce(Reduce::Kind::mean, x * x, {1}) + 1e-6))}), "norm");
}

TEST_F(Passes, AttentionIsRecoveredAndItsProjectionsMerge) {
  for (const bool chooses : {false, true}) {
    const Value x = input({1, 5, 8});
    auto heads = [&](const Dims& order) {
      return transpose(reshape(matmul(x, weight({8, 8})) + weight({8}), {1, 5, 2, 4}), order);
    };
    const Value q = heads({0, 2, 1, 3}), k = heads({0, 2, 3, 1}), v = heads({0, 2, 1, 3});
    Value scores = matmul(q * 0.5, k) / 3;
    scores = chooses ? where(input({5, 1}, boolean), scores, -1e4) : scores + input({1, 5});
    const std::string form = optimized({matmul(softmax(scores, -1), v)}, 1e-4);
    EXPECT_EQ(form.find("matmul"), form.rfind("matmul")) << form;
    EXPECT_NE(form.find("attention"), std::string::npos) << form;
  }
}

TEST_F(Passes, AWhollyMaskedRowStaysZeroWhereItWasGuarded) {
  const Value mask = where(input({16, 1}, boolean), 0, -HUGE_VAL);
  const Value p = softmax(matmul(input({16, 4}), input({4, 5})) + mask, -1);
  const std::string form = optimized({matmul(where(not_equal(p, p), 0, p), input({5, 4}))});
  EXPECT_NE(form.find("attention"), std::string::npos) << form;
}

TEST_F(Passes, AOneHotProductIsAGather) {
  const Value hot = cast(equal(input({40, 1}, i32), positions(*builder_, 60, 1, 2, i32)), f32);
  EXPECT_EQ(optimized({matmul(hot, weight({60, 4}))}), "map gather map");
}

TEST_F(Passes, AQuantizedNetworkStaysInIntegers) {
  const Value x = decode(input({1, 4, 6, 6}, u8), 0.5, 120);
  const Value scales = abs(weight({20, 1, 1, 1})) / 64 + 0.01;
  const Value w = dequantize(weight({20, 4, 3, 3}, i8), scales, full(*builder_, i8, {}, 0));
  const Value bias =
      dequantize(weight({20}, i32), reshape(scales * 0.5, {20}), full(*builder_, i32, {}, 0));
  const Value y = conv(channels_last(pad(x, {0, 0, 1, 1}, {0, 0, 1, 1})), channels_last(w), {});
  const Value q = encode(clamp(y + bias, 0, 300), 3, -100);
  const Value pooled = pool(decode(q, 3, -100), {Pool::Kind::max, {.size = {2, 2}}});
  EXPECT_EQ(optimized({encode(pooled, 3, -100)}, 1), "view conv map pool");
  for (const Node& node : after_.nodes) EXPECT_NE(after_.dtype(node.outputs[0]), f32);
}

TEST_F(Passes, ASharedQuantizedValueIsNotHeldAsFloats) {
  const Value x = decode(encode(input({4, 8}), 0.02, 3), 0.02, 3);
  const Value y = decode(encode(matmul(x, decode(weight({8, 8}, i8), 0.01, 0)), 0.1, 0), 0.1, 0);
  EXPECT_EQ(optimized({encode(x + y, 0.2, 1)}, 1), "map matmul map map");
  for (const Node& node : after_.nodes) EXPECT_NE(after_.dtype(node.outputs[0]), f32);
}

TEST_F(Passes, SixteenBitSumsDoNotOverflow) {
  const Value x = cast(abs(input({2, 8192})) * 16000, i16);
  const Value w = builder_->constant(full(*builder_, i8, {8192, 3}, 127).constant());
  EXPECT_EQ(optimized({matmul(decode(x, 1e-3, 0), decode(w, 0.01, 0))}).find("dequantize"),
            std::string::npos);
}

}  // namespace
}  // namespace rabbet
