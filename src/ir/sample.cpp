#include "ir/sample.h"

#include <limits>

namespace rabbet {

Value sort_and_draw(Value logits, Value settings) {
  using enum Reduce::Kind;
  constexpr double kEndless = std::numeric_limits<double>::infinity();
  const int64_t size = logits.dim(1);
  const auto setting = [&](Sample::Setting which) { return slice(settings, 1, which, 1); };
  const Value temperature = setting(Sample::kTemperature), top_k = setting(Sample::kTopK);
  const Value sorted = emit(TopK{1, size}, {logits}), peak = slice(sorted, 1, 0, 1);
  const Value place = positions(logits.builder(), size, 1, 2, DType::f32);
  // A running sum of floats would lose the smallest weights.
  const auto wide = [](Value x) { return cast(x, DType::f64); };
  const auto weight = [&](Value x) { return wide(exp((x - peak) / temperature)); };
  const auto least = [&](Value kept) { return reduce(min, where(kept, sorted, kEndless), {1}); };

  const Value among_k = sorted >= least((top_k <= 0) | (place < top_k));
  const Value ranked = where(among_k, weight(sorted), 0);
  const Value before = emit(Prefix{.axis = 1, .exclusive = true}, {ranked});
  const Value top_p = wide(setting(Sample::kTopP));
  const Value among_p = (top_p >= 1) | (place < 1) | (before < top_p * reduce(sum, ranked, {1}));
  const Value kept =
      (logits >= least(among_k & among_p)) & (weight(logits) >= wide(setting(Sample::kMinP)));
  const Value passed = emit(Prefix{1}, {where(kept, weight(logits), 0)});
  const Value target = wide(setting(Sample::kDraw)) * slice(passed, 1, size - 1, 1);
  const Value drawn = reduce(argmax, cast(passed > target, DType::f32), {1});

  const Value odd = reduce(max, cast(not_equal(logits, logits), DType::f32), {1});
  const Value chosen = where(temperature > 0, drawn, reduce(argmax, logits, {1}));
  return reshape(cast(where((odd < 1) & (abs(peak) < kEndless), chosen, -1), DType::i32), {-1});
}

}  // namespace rabbet
