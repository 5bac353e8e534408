// Classification losses.
#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"

namespace rabbet::onnx {
namespace {

Value negative_likelihood(const Call& call, Value logarithms) {
  const Value given = cast(call[1], DType::i64);
  const Value ignored = call.has("ignore_index")
                            ? equal(given, call.integer("ignore_index"))
                            : full(call.builder, DType::boolean, given.shape(), 0);
  const Value classes = where(ignored, 0, given);
  const Value weights =
      where(ignored, 0, call.optional(2) ? gather(call[2], classes, 0) : literal(logarithms, 1));
  const Value picked = squeeze(gather_elements(logarithms, unsqueeze(classes, 1), 1), 1);
  const Value losses = where(ignored, 0, -picked * weights);
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  const auto total = [](Value x) { return sum(widened(x), iota(x.rank()), false); };
  if (reduction == "none") return losses;
  return cast(reduction == "sum" ? total(losses) : total(losses) / total(weights), losses.dtype());
}

Results likelihood_loss(const Call& call) { return negative_likelihood(call, call[0]); }

Results cross_entropy_loss(const Call& call) {
  const Value logarithms = softmax(call[0], 1, true);
  return {negative_likelihood(call, logarithms), logarithms};
}

constexpr Operator kLossesTable[] = {
    {"NegativeLogLikelihoodLoss", likelihood_loss, 3, "ignore_index reduction"},
    {"SoftmaxCrossEntropyLoss", cross_entropy_loss, 3, "ignore_index reduction"},
};

}  // namespace

const Operators kLosses = kLossesTable;

}  // namespace rabbet::onnx
