#include "compile/lowering.h"

#include <algorithm>

#include "ir/evaluate.h"

namespace rabbet {
namespace {

std::vector<ValueId> ids_of(std::span<const Value> values) {
  std::vector<ValueId> ids;
  for (const Value& value : values) {
    if (value) ids.push_back(value.id());
  }
  return ids;
}

}  // namespace

void Lowering::run(const Function& function, std::span<const Tensor* const> inputs) {
  std::vector<Value> operands;
  operands.reserve(inputs.size());
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    operands.push_back(input(static_cast<Slot>(slot)));
  }
  ask(Segment::End::results, function.lower(builder_, operands));
}

Tensor Lowering::value_of(Value value) {
  Tensor& answer = answers_[value.id()];
  if (!answer) {
    // A copy, since plans may keep it as a constant.
    const Tensor& found = frame_.on_host(ask(Segment::End::need, {&value, 1}).operands[0]);
    answer = Tensor(found.dtype(), found.shape());
    std::copy_n(static_cast<const std::byte*>(found.data()), found.bytes(),
                static_cast<std::byte*>(answer.data()));
  }
  return answer;
}

std::vector<Value> Lowering::call(Builder& /*builder*/, const HostFunction& function,
                                  std::span<const Value> operands) {
  const Slot first = ask(Segment::End::call, operands, function).next_slot();
  const Path path = frame_.path();
  const Slot end =
      asked_ < path.size() ? path[asked_]->first_slot : static_cast<Slot>(frame_.slots_.size());
  std::vector<Value> results;
  for (Slot slot = first; slot < end; ++slot) results.push_back(input(slot));
  return results;
}

const Segment& Lowering::ask(Segment::End end, std::span<const Value> operands,
                             const HostFunction& function) {
  if (asked_ == frame_.path().size()) add_segment(end, operands, function);
  const Segment& segment = *frame_.path()[asked_++];
  known_.insert(segment.kept.begin(), segment.kept.end());
  return segment;
}

void Lowering::add_segment(Segment::End end, std::span<const Value> operands,
                           const HostFunction& function) {
  const auto segment = std::make_shared<Segment>();
  segment->end = end;
  segment->function = function;
  segment->names = builder_.names;
  segment->key = frame_.key_;
  segment->first_slot = static_cast<Slot>(frame_.slots_.size());

  const bool last = end == Segment::End::results;
  std::vector<ValueId> values = ids_of(operands);
  if (!last) {
    const auto live = builder_.live ? ids_of(builder_.live()) : std::vector<ValueId>();
    values = worth_keeping(builder_.graph(), known_, values, live);
  }
  std::vector<Slot> outputs;
  for (const ValueId id : values) {
    outputs.push_back(segment->add_slot(builder_.graph().type(id)));
    if (!last) segment->kept.emplace(id, outputs.back());
  }
  if (last) segment->operands = outputs;
  Part part = last && asked_ == 0 ? whole(operands) : cut(builder_.graph(), known_, values);
  part.outputs = std::move(outputs);
  frame_.compiler_.compile(std::move(part), *segment,
                           {frame_.path(), frame_.host_use_, frame_.outer_bytes()});

  for (const Value& operand : last ? std::span<const Value>() : operands) {
    if (!operand || (operand.constant() && !known_.contains(operand.id()))) {
      segment->operands.push_back(segment->next_slot());
      segment->constants.push_back(operand ? operand.constant().load() : Tensor());
    } else {
      const Slots& slots = known_.contains(operand.id()) ? known_ : segment->kept;
      segment->operands.push_back(slots.at(operand.id()));
    }
  }
  frame_.cache_.insert(segment);
  frame_.enter(segment);
}

// Unlike `cut`, this copies nothing.
Part Lowering::whole(std::span<const Value> results) {
  Part part;
  for (const ValueId id : builder_.graph().inputs) part.inputs.push_back(known_.at(id));
  part.graph = builder_.finish(results);
  return part;
}

Value Lowering::input(Slot slot) {
  const Tensor& tensor = *frame_.slots_[slot];
  if (!tensor) return {};
  const Value value = builder_.input(type_of(tensor));
  known_.emplace(value.id(), slot);
  return value;
}

}  // namespace rabbet
