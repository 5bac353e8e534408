#include "ops/experts.h"

#include <algorithm>

#include "base/allowance.h"
#include "base/error.h"
#include "base/radix_sort.h"
#include "ir/value_ops.h"
#include "ops/host_code.h"

namespace rabbet {
namespace {

constexpr int64_t kNodesPerExpert = 8;  // What one counts against the limit.

// What is known of all experts while lowering.
struct Mixture {
  decltype(Experts::formula) formula;
  uint64_t key;
  std::vector<Constant> constants;  // One for each operand. The others that are present are passed.
  std::vector<bool> is_passed;
};

// Takes its rows, and then the operands that are passed.
class Expert : public Function {
 public:
  Expert(const Mixture& mixture, int64_t number) : mixture_(mixture), number_(number) {
    id = static_cast<int64_t>(mix(mixture.key, number) >> 1);
  }

  std::vector<Value> lower(Builder& builder, std::span<const Value> inputs) const override {
    std::vector<Value> operands(mixture_.constants.size());
    for (size_t i = 0, next = 1; i < operands.size(); ++i) {
      if (mixture_.constants[i]) operands[i] = builder.constant(mixture_.constants[i]);
      if (mixture_.is_passed[i]) operands[i] = inputs[next++];
      if (operands[i]) operands[i] = pick(operands[i], 0, number_);
    }
    const Value y = mixture_.formula(inputs[0], operands);
    if (y.form() != inputs[0].form())
      fail("an expert turns {} into {}", text(inputs[0].form()), text(y.form()));
    return {y};
  }

  uint64_t varying_axes(size_t input) const override { return input == 0 ? 1 : 0; }

 private:
  const Mixture& mixture_;
  int64_t number_;
};

// `in` has x, the choices, and the operands that are passed.
Tensor run_mixture(Host& host, const Mixture& mixture, std::span<const Tensor> in) {
  const Tensor& x = in[0];
  const int64_t size = in[1].size(), each = in[1].shape()[1], width = x.shape()[1];
  std::vector<Keyed> order(2 * size);
  for (int64_t i = 0; i < size; ++i) order[i] = {in[1].as<const int64_t>()[i], i};
  sort_by_key(std::span(order).first(size), order.data() + size);

  const auto row_bytes = width * static_cast<int64_t>(size_of(x.dtype()));
  const auto row = [&](const Tensor& matrix, int64_t i) {
    return static_cast<std::byte*>(matrix.data()) + i * row_bytes;
  };
  const Tensor all = tensor_on(host, x.dtype(), {size, width});
  for (int64_t first = 0, end = 0; first < size; first = end) {
    while (end < size && order[end].key == order[first].key) ++end;
    const Tensor rows = tensor_on(host, x.dtype(), {end - first, width});
    const Tensor results = tensor_on(host, x.dtype(), rows.shape());
    for (int64_t i = first; i < end; ++i)
      copy_bytes(row(rows, i - first), row(x, order[i].position / each), row_bytes);
    std::vector<const Tensor*> inputs{&rows};
    for (const Tensor& operand : in.subspan(2)) inputs.push_back(&operand);
    const Tensor* const place = &results;
    host.run(
        Expert(mixture, order[first].key), inputs,
        [&](std::span<const Type>, std::span<const int32_t>) { return Host::Tensors(&place, 1); });
    for (int64_t i = first; i < end; ++i)
      copy_bytes(row(all, order[i].position), row(results, i - first), row_bytes);
  }
  return all;
}

// Every expert takes every row, so that all is in one graph.
Value consult_all(Value x, Value chosen, const Experts& experts) {
  std::vector<Value> results;
  const Value first = *std::ranges::find_if(experts.operands, [](Value all) { return bool(all); });
  for (int64_t number = 0; number < first.dim(0); ++number) {
    spend_nodes(kNodesPerExpert);
    std::vector<Value> own = experts.operands;
    for (Value& operand : own) operand = operand ? pick(operand, 0, number) : operand;
    results.push_back(experts.formula(x, own));
  }
  const Value places = broadcast_to(unsqueeze(chosen, 2), {x.dim(0), chosen.dim(1), x.dim(1)});
  return gather_elements(stack(results, 1), places, 1);
}

}  // namespace

Value consult_experts(Value x, Value chosen, const Experts& experts) {
  if (x.builder().stand_in) return consult_all(x, chosen, experts);
  Mixture mixture{experts.formula, experts.key};
  std::vector<Value> given{x, chosen};
  for (const Value operand : experts.operands) {
    const Constant& constant =
        mixture.constants.emplace_back(operand ? operand.constant() : Constant());
    mixture.key = mix(mixture.key, constant ? constant.key() : 0);
    mixture.is_passed.push_back(operand && !constant);
    if (mixture.is_passed.back()) given.push_back(operand);
  }
  const auto run = [mixture](Host& host, std::span<const Tensor> in) {
    return std::vector{run_mixture(host, mixture, in)};
  };
  return reshape(x.builder().call(run, given)[0], {x.dim(0), chosen.dim(1), x.dim(1)});
}

}  // namespace rabbet
