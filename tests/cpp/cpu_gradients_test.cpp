// The CPU kernels of the gradients, beside their decompositions on the plain evaluator.
#include "cpu_case.h"

namespace rabbet {
namespace {

using enum DType;

// As it is, or as the update of an optimizer with one or two results.
Values updated(Case& c, Value dw) {
  if (c.coin()) return c.dressed(dw);
  const Value weights = c.operand(f32, dw.shape()) * 2, rate = c.input(c.tensor(f32, {}));
  if (c.coin()) return {weights - rate * dw};
  const Value momentum = c.operand(f32, dw.shape()) * 0.5 + dw;
  return {weights - rate * momentum, momentum};
}

Value channels_anywhere(Case& c, Shape shape) {
  if (c.coin()) return c.operand(f32, shape);
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return move_axis(c.operand(f32, shape), 1, std::ssize(shape) - 1);
}

// Over x[pixels..., groups * channels]. The last windows may lie beyond x, or end before it.
Values filter_gradient(Case& c, const Window& window, Shape x, int64_t groups, int64_t channels,
                       int64_t outputs) {
  Shape dy{x[0]};
  for (size_t a = 0; a < window.size.size(); ++a) {
    const int64_t room = x[a + 1] + window.before[a] + window.after[a] - window.reach(a);
    dy.push_back(std::max<int64_t>(room, 0) / window.strides[a] + 1);
  }
  x.push_back(groups * channels);
  dy.push_back(groups * outputs);
  const Value input = channels_anywhere(c, x), gradient = channels_anywhere(c, dy);
  return updated(c, emit(FilterGradient{window, groups}, {input, gradient}));
}

TEST(CpuGradients, OfMatrices) {
  check_cases(
      [](Case& c) {
        const int64_t rows = c.one_of({1, 8, 37, 270, 1100});
        int64_t channels = c.one_of({1, 4, 13, 16, 40});
        int64_t outputs = rows > 300 ? c.one_of({1, 3, 17}) : c.one_of({2, 24, 70, 300});
        if (c.coin()) std::swap(channels, outputs);
        return filter_gradient(c, {}, {rows}, 1, channels, outputs);
      },
      40);
}

TEST(CpuGradients, OfFilters) {
  check_cases([](Case& c) {
    Window window = c.window(c.one_of({2, 2, 3}));
    Shape x{c.between(1, 3)};
    for (size_t a = 0; a < window.size.size(); ++a) {
      x.push_back(c.one_of({1, 2, 5, 8}));
      if (c.between(0, 7) == 0) window.before[a] = c.one_of({-1, 4});
      if (c.between(0, 7) == 0) window.strides[a] = 4;
      if (c.between(0, 7) == 0) window.dilations[a] = 7;
    }
    const int64_t channels = c.one_of({1, 3, 8, 17}), outputs = c.one_of({1, 5, 16, 19});
    return filter_gradient(c, window, x, c.one_of({1, 1, 2, 3}), channels, outputs);
  });
}

// Several boxes and spans, also of lines that are longer than a box.
TEST(CpuGradients, OfFiltersOverManyPixels) {
  check_cases(
      [](Case& c) {
        const Shape x = c.one_of<Shape>({{3, 30, 29}, {2, 3, 600}, {1, 2500, 1}, {90, 5, 5}});
        Window window = c.window(2);
        if (c.between(0, 3) == 0) window = {{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}};
        const int64_t channels = c.between(1, 3), outputs = c.between(1, 3);
        return filter_gradient(c, window, x, c.between(1, 2), channels, outputs);
      },
      24);
}

TEST(CpuGradients, OfDepthwiseFilters) {
  check_cases(
      [](Case& c) {
        Window window = c.window(2);
        if (c.coin()) window.size = {5, c.one_of({2, 5})};
        const int64_t groups = c.one_of({2, 8, 19, 40, 300}), side = groups > 40 ? 5 : 18;
        return filter_gradient(c, window, {2, c.between(1, side), side}, groups, 1, 1);
      },
      30);
}

// Enough channels and tiles for Winograd's transforms.
TEST(CpuGradients, OfThreeByThreeFilters) {
  check_cases(
      [](Case& c) {
        const Window window{
            {3, 3}, {1, 1}, {1, 1}, {c.between(-1, 2), 1}, {c.between(-1, 1), c.between(0, 2)}};
        const Shape x = c.one_of<Shape>({{1, 14, 15}, {3, 8, 7}, {1, 35, 32}});
        const int64_t channels = x[1] > 14 ? 19 : c.one_of({24, 70});
        return filter_gradient(c, window, x, 1, channels, c.one_of({16, 21}));
      },
      8);
}

TEST(CpuGradients, OfMaxPools) {
  check_cases([](Case& c) {
    const Pool pool{Pool::Kind::max, c.window(c.one_of({2, 2, 3})), false, c.coin()};
    Shape shape{c.between(1, 2)};
    for (size_t a = 0; a < pool.window.size.size(); ++a)
      shape.push_back(pool.window.reach(a) + c.between(0, 4));
    shape.push_back(c.one_of({1, 3, 16, 21}));
    // Some have several boxes.
    if (shape.size() == 4 && c.between(0, 15) == 0) shape = {1, 26, 25, 70};
    Value x = c.coin() ? c.wild(shape) : c.operand(f32, shape, -1, 1);
    if (c.between(0, 3) == 0) x = where(x < 0.5, literal(x, -HUGE_VAL), x);
    const Value dx = emit(PoolGradient{pool}, {x, c.operand(f32, emit(pool, {x}).shape())});
    return c.coin() ? Values{where(x > 0, dx, 0)} : c.dressed(dx);
  });
}

TEST(CpuGradients, OfAttention) {
  check_cases([](Case& c) {
    const bool is_long = c.between(0, 11) == 0;
    const int64_t batch = is_long ? 1 : c.one_of({1, 2, 4}), groups = c.between(1, 2);
    const int64_t heads = groups * (is_long ? 1 : c.between(1, 3));
    const int64_t queries = is_long ? 140 : c.one_of({1, 5, 13});
    const int64_t keys = is_long ? c.one_of({70, 140, 200}) : c.one_of({1, 7, 16, 35});
    const int64_t depth = c.one_of({1, 3, 16}), width = c.one_of({1, 8, 19});
    const auto by_heads = [&](int64_t count, int64_t rows, int64_t size) {
      return c.coin() ? c.operand(f32, {batch, count, rows, size}, -2, 2)
                      : move_axis(c.operand(f32, {batch, rows, count, size}, -2, 2), 1, 2);
    };
    Attention op{.scale = 0.25, .has_mask = c.coin(), .has_lengths = c.coin(), .causal = c.coin()};
    op.has_choice = op.has_mask && c.coin();
    // A query that sees nothing has no softmax.
    op.guarded = op.has_lengths || (op.causal && keys < queries) || c.coin();
    Values in{by_heads(heads, queries, depth), by_heads(groups, keys, depth),
              by_heads(groups, keys, width)};
    const Shape masks{c.one_of({int64_t{1}, batch}), c.one_of({int64_t{1}, heads}),
                      c.one_of({int64_t{1}, queries}), keys};
    if (op.has_mask) {
      const Value mask = c.operand(f32, masks);
      in.push_back(op.guarded ? where(mask < -1, literal(mask, -HUGE_VAL), mask) : mask);
    }
    if (op.has_choice) in.push_back(c.operand(f32, masks) > -2);
    if (op.has_lengths) in.push_back(c.operand(i32, {batch}, 0, keys + 1));
    in.push_back(by_heads(heads, queries, width));
    Values results;
    for (const Value y : in[0].builder().add(AttentionGradient{op}, in))
      results.push_back(c.coin() ? y : move_axis(y, 1, 2));
    return results;
  });
}

}  // namespace
}  // namespace rabbet
