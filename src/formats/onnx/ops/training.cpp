// Gradients, and steps of gradient descent.
#include <algorithm>

#include "base/allowance.h"
#include "formats/onnx/lower.h"
#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/checks.h"
#include "ops/gradient/backward.h"

namespace rabbet::onnx {
namespace {

NameSlot slot_named(const Body& body, std::string_view name) {
  const auto found = std::ranges::find(body.names, name);
  if (found == body.names.end()) fail("its graph has no tensor '{}'", name);
  return static_cast<NameSlot>(found - body.names.begin());
}

// The nodes that compute `y` from `given`, in order.
std::vector<int32_t> nodes_between(const Body& body, std::span<const NameSlot> given, NameSlot y) {
  spend_nodes(std::ssize(body.nodes));
  Dims wanted(body.names.size());
  wanted[y] = 1;
  std::vector<int32_t> nodes;
  for (auto i = static_cast<int32_t>(body.nodes.size()); i-- > 0;) {
    const SourceNode& node = body.nodes[i];
    const auto is_needed = [&](NameSlot slot) {
      return slot != kNoSlot && wanted[slot] != 0 && std::ranges::count(given, slot) == 0;
    };
    if (std::ranges::none_of(node.outputs, is_needed)) continue;
    if (node.type.ends_with(".Gradient")) refuse("the gradient of a gradient is not supported");
    nodes.push_back(i);
    for (const NameSlot slot : node.reads) wanted[slot] = 1;
  }
  std::ranges::reverse(nodes);
  return nodes;
}

// The attributes name tensors of the graph around it, which is lowered again for its own inputs.
Results gradient(const Call& call) {
  const Body& body = call.body();
  std::vector<NameSlot> given;
  for (const char* list : {"xs", "zs"}) {
    for (const std::string& name : call.strings(list)) given.push_back(slot_named(body, name));
  }
  Values values = call.tensors();
  expect_size(std::ssize(values), std::ssize(given), "the inputs");
  const NameSlot y = slot_named(body, call.string("y"));
  const auto f = [&](std::span<const Value> xs) {
    std::ranges::copy(xs, values.begin());
    const Watcher unwatched;
    return Walk(call.builder, body, unwatched)
        .run_some(nodes_between(body, given, y), given, values, {&y, 1})[0];
  };
  return gradients(f, {values.begin(), values.begin() + std::ssize(call.strings("xs"))});
}

struct Update {
  Value rate, step, weight, gradient;
  Values kept;
};

// An optimizer takes the rate, the number of the step, and then one list after another: the
// weights, their gradients, and what it keeps for them. `rule` changes all but the gradients.
Results update_all(const Call& call, size_t kept, void (*rule)(const Call&, Update&)) {
  const size_t lists = 2 + kept, size = (call.size() - 2) / lists;
  if (call.size() < 2 || call.size() != 2 + size * lists)
    fail("it takes two inputs and then {} for each weight, not {} in all", lists, call.size());
  Values results((1 + kept) * size);
  for (size_t i = 0; i < size; ++i) {
    const Value weight = call[2 + i];
    const DType dtype = weight.dtype();
    Update update{cast(call[0], dtype), cast(call[1], dtype), weight,
                  weight * call.real("norm_coefficient", 0) + call[2 + size + i]};
    for (size_t k = 0; k < kept; ++k) update.kept.push_back(call[2 + (2 + k) * size + i]);
    rule(call, update);
    results[i] = update.weight;
    for (size_t k = 0; k < kept; ++k) results[(1 + k) * size + i] = update.kept[k];
  }
  return results;
}

void adagrad_rule(const Call& call, Update& update) {
  auto& [rate, step, weight, gradient, kept] = update;
  kept[0] = kept[0] + gradient * gradient;
  const Value decayed = rate / (step * call.real("decay_factor", 0) + 1);
  weight = weight - decayed * gradient / (sqrt(kept[0]) + call.real("epsilon", 1e-6));
}

void adam_rule(const Call& call, Update& update) {
  auto& [rate, step, weight, gradient, kept] = update;
  const double alpha = call.real("alpha", 0.9), beta = call.real("beta", 0.999);
  kept[0] = kept[0] * alpha + gradient * (1 - alpha);
  kept[1] = kept[1] * beta + gradient * gradient * (1 - beta);
  const Value unbiased =
      rate * sqrt(1 - map(Opcode::pow, {beta, step})) / (1 - map(Opcode::pow, {alpha, step}));
  const Value direction = kept[0] / (sqrt(kept[1]) + call.real("epsilon", 1e-6));
  weight = scaled(weight - where(step > 0, unbiased, rate) * direction,
                  1 - call.real("norm_coefficient_post", 0));
}

void momentum_rule(const Call& call, Update& update) {
  auto& [rate, step, weight, gradient, kept] = update;
  const double alpha = call.real("alpha");
  kept[0] = kept[0] * alpha + where(step > 0, gradient * call.real("beta"), gradient);
  const bool looks_ahead = call.choice("mode", {"standard", "nesterov"}) == "nesterov";
  weight = weight - rate * (looks_ahead ? gradient + kept[0] * alpha : kept[0]);
}

Results adagrad(const Call& call) { return update_all(call, 1, adagrad_rule); }
Results adam(const Call& call) { return update_all(call, 2, adam_rule); }
Results momentum(const Call& call) { return update_all(call, 1, momentum_rule); }

constexpr Operator kTrainingTable[] = {
    {"ai.onnx.preview.training.Adagrad", adagrad, kVariadic,
     "decay_factor epsilon norm_coefficient"},
    {"ai.onnx.preview.training.Adam", adam, kVariadic,
     "alpha beta epsilon norm_coefficient norm_coefficient_post"},
    {"ai.onnx.preview.training.Gradient", gradient, kVariadic, "xs y zs"},
    {"ai.onnx.preview.training.Momentum", momentum, kVariadic, "alpha beta mode norm_coefficient"},
};

}  // namespace

const Operators kTraining = kTrainingTable;

}  // namespace rabbet::onnx
