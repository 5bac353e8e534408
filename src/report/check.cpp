#include "report/check.h"

#include <algorithm>
#include <cmath>

#include "ir/evaluate.h"
#include "runtime/runner.h"

namespace rabbet {
namespace {

// Both sides draw the same random numbers.
constexpr uint64_t kSeed = 0;
// Of the largest magnitude: what another order of summing can do to float32, and to narrower
// floats.
constexpr double kFloatTolerance = 1e-4, kHalfTolerance = 2e-2;
// bfloat16 has three bits less than float16.
constexpr double kBf16Tolerance = 8 * kHalfTolerance;
// Narrow integers are quantized reals, which may round to a neighbouring step.
constexpr double kQuantizedSteps = 2;

// Gives the tensors that source nodes compute: those from `first` up to `last`, in their order.
class Probe : public Function {
 public:
  Probe(const Source& source, size_t first, size_t last)
      : source_(source), first_(first), last_(last) {}

  std::vector<Value> lower(Builder& builder, std::span<const Value> operands) const override {
    std::vector<Value> values;
    size_t position = 0;
    origins.clear();
    source_.lower(builder, operands,
                  [&](std::string_view node, std::string_view tensor, Value value) {
                    if (!value || value.constant() || value.dtype() == kInterned) return;
                    if (position >= first_ && position < last_) {
                      values.push_back(value);
                      origins.push_back({std::string(node), std::string(tensor)});
                    }
                    ++position;
                  });
    return values;
  }

  mutable std::vector<Difference> origins;  // Of the last lowering's results.

 private:
  const Source& source_;
  size_t first_, last_;
};

Difference compare(Difference difference, const Tensor& found, const Tensor& expected,
                   Precision precision) {
  if (type_of(found) != type_of(expected) || found.items().size() != expected.items().size())
    return {difference.node, difference.tensor, 1, false};
  const DType dtype = expected.dtype();
  for (size_t i = 0; i < expected.items().size(); ++i) {
    const Difference item = compare(difference, found.items()[i], expected.items()[i], precision);
    if (!item.agree) return item;
    difference.error = std::max(difference.error, item.error);
  }
  if (!expected.holds_numbers()) {
    if (std::ranges::equal(found.as<std::string>(), expected.as<std::string>())) return difference;
    return {difference.node, difference.tensor, 1, false};
  }
  double largest = 0;
  double worst = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double a = real(element(found, i), dtype);
    const double b = real(element(expected, i), dtype);
    if (std::isfinite(b)) largest = std::max(largest, std::abs(b));
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    worst = std::isfinite(a - b) ? std::max(worst, std::abs(a - b)) : HUGE_VAL;
  }
  difference.error = largest > 0 ? worst / largest : worst;
  if (is_float(dtype)) {
    const bool half = precision == Precision::f16 || bits_of(dtype) < 32;
    difference.agree = difference.error <= (precision == Precision::bf16 ? kBf16Tolerance
                                            : half                       ? kHalfTolerance
                                                                         : kFloatTolerance);
  } else {
    difference.agree = worst <= (is_integer(dtype) && bits_of(dtype) <= 16 ? kQuantizedSteps : 0);
  }
  return difference;
}

class Checker {
 public:
  Checker(const SignatureFunction& signature, Compiler& compiler, Precision precision,
          std::span<const Tensor> inputs)
      : signature_(signature),
        compiler_(compiler),
        reference_({.backend = "reference"}),
        precision_(precision),
        inputs_(inputs) {}

  std::vector<Difference> outputs() {
    const std::vector<Tensor> found = run_signature(compiler_);
    const std::vector<Tensor> expected = run_signature(reference_);
    std::vector<Difference> differences;
    differences.reserve(found.size());
    for (size_t i = 0; i < found.size(); ++i) {
      differences.push_back(
          compare({"", signature_.outputs()[i].name}, found[i], expected[i], precision_));
    }
    return differences;
  }

  std::optional<Difference> first() {
    const Probe all(signature_.source(), 0, SIZE_MAX);
    const std::vector<Tensor> found = run_probe(compiler_, all);
    const std::vector<Tensor> expected = run_probe(reference_, all);
    const size_t both = std::min(found.size(), expected.size());
    for (size_t i = 0; i < both; ++i) {
      Difference difference = compare(all.origins[i], found[i], expected[i], precision_);
      if (!difference.agree) return difference;
    }
    // Asking for every tensor undoes fusion, and may hide the fault: ask for one at a time.
    for (size_t i = 0; i < both; ++i) {
      const std::vector<Tensor> one = run_probe(compiler_, Probe(signature_.source(), i, i + 1));
      if (one.empty()) break;
      Difference difference = compare(all.origins[i], one[0], expected[i], precision_);
      if (!difference.agree) return difference;
    }
    return {};
  }

 private:
  std::vector<Tensor> run_signature(Compiler& compiler) const {
    PlanCache cache;
    State state(signature_.source(), compiler.state_home());
    std::vector<Tensor> outputs(signature_.outputs().size());
    Runner(compiler, cache, kSeed).run(signature_, inputs_, outputs, state);
    return outputs;
  }

  std::vector<Tensor> run_probe(Compiler& compiler, const Probe& probe) const {
    PlanCache cache;
    const State state(signature_.source(), compiler.state_home());
    return Runner(compiler, cache, kSeed).run(probe, signature_, inputs_, state);
  }

  const SignatureFunction& signature_;
  Compiler& compiler_;
  Compiler reference_;
  Precision precision_;
  std::span<const Tensor> inputs_;
};

}  // namespace

Verdict check(const SignatureFunction& signature, Compiler& compiler, Precision precision,
              std::span<const Tensor> inputs) {
  Checker checker(signature, compiler, precision, inputs);
  Verdict verdict{checker.outputs()};
  const auto wrong = std::find_if(verdict.outputs.begin(), verdict.outputs.end(),
                                  [](const Difference& output) { return !output.agree; });
  if (wrong != verdict.outputs.end()) verdict.first = checker.first().value_or(*wrong);
  return verdict;
}

}  // namespace rabbet
