#include <algorithm>
#include <map>

#include "ir/evaluate.h"
#include "plan_checker.h"

namespace rabbet {
namespace {

using Space = Place::Space;

Tensor poisoned(const Type& type) {
  Tensor tensor(type.dtype, type.shape);
  std::fill_n(static_cast<uint8_t*>(tensor.data()), tensor.bytes(), 0xff);
  return tensor;
}

class PlanRunner {
 public:
  PlanRunner(const Plan& plan, std::span<const Tensor> inputs)
      : plan_(plan), inputs_(inputs), arena_(poisoned({DType::u8, {plan.arena_bytes}})) {
    for (const ValueId value : plan.graph.outputs) {
      outputs_.push_back(poisoned(plan.graph.type(value)));
    }
  }

  std::vector<Tensor> run() {
    for (const Step& step : plan_.steps) {
      rings_.clear();
      for (const Stage& stage : step.stages) {
        virtual_.clear();
        if (stage.prologue) run(*stage.prologue, false);
        run(stage.anchor, !stage.epilogue);
        if (stage.epilogue) run(*stage.epilogue, true);
      }
    }
    return outputs_;
  }

 private:
  // Rings are unrolled into whole tensors here; `check_plan` follows the bands.
  std::byte* address(ValueId value) {
    const Place& place = plan_.places[value];
    const Type& type = plan_.graph.type(value);
    const auto bytes = static_cast<int64_t>(size_of(type.dtype));
    const auto at = [&](const Tensor& root, int64_t start = 0) {
      return static_cast<std::byte*>(root.data()) + start + place.offset * bytes;
    };
    if (place.space == Space::input) return at(inputs_[place.root]);
    if (place.space == Space::output) return at(outputs_[place.root]);
    if (place.space == Space::arena) return at(arena_, plan_.buffers[place.root].offset);
    const Type whole{type.dtype, {type.shape[0], type.shape[1], place.strides[1]}};
    return at(rings_.try_emplace(place.root, poisoned(whole)).first->second);
  }

  Tensor load(ValueId value) {
    if (plan_.graph.constant(value)) return plan_.graph.constant(value).load();
    if (virtual_.contains(value)) return virtual_[value];
    const Type& type = plan_.graph.type(value);
    Tensor tensor(type.dtype, type.shape);
    copy_strided(tensor.data(), dense_strides(type.shape), address(value),
                 plan_.places[value].strides, type.shape, size_of(type.dtype));
    return tensor;
  }

  void run(const Node& node, bool stores) {
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const ValueId value : node.inputs) operands.push_back(load(value));
    const std::vector<Tensor> results = evaluate(node.op, operands);
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId value = node.outputs[i];
      virtual_[value] = results[i];
      if (!stores) continue;
      Dims strides = dense_strides(results[i].shape());
      for (size_t axis = 0; axis < strides.size(); ++axis) {
        if (results[i].shape()[axis] == 1) strides[axis] = 0;
      }
      copy_strided(address(value), plan_.places[value].strides, results[i].data(), strides,
                   plan_.graph.shape(value), size_of(results[i].dtype()));
    }
  }

  const Plan& plan_;
  std::span<const Tensor> inputs_;
  Tensor arena_;
  std::vector<Tensor> outputs_;
  std::map<int64_t, Tensor> rings_;
  std::map<ValueId, Tensor> virtual_;
};

}  // namespace

std::vector<Tensor> run_plan(const Plan& plan, std::span<const Tensor> inputs) {
  return PlanRunner(plan, inputs).run();
}

}  // namespace rabbet
