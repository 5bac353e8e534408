#include "compile/lowering.h"

#include "backend/memory_space.h"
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

class Segmenter : public Oracle {
 public:
  Segmenter(Compiler& compiler, RunSoFar& run) : compiler_(compiler), run_(run), builder_(this) {}

  void lower(const Function& function, size_t input_count);

  Tensor value_of(Value value) override;
  std::vector<Value> call(Builder& builder, const HostFunction& function,
                          std::span<const Value> operands) override;

 private:
  const Segment& ask(Segment::End end, std::span<const Value> operands,
                     const HostFunction& function = {});
  void add_segment(Segment::End end, std::span<const Value> operands, const HostFunction& function);
  Subgraph whole(std::span<const Value> results);
  Value input(Slot slot);

  Compiler& compiler_;
  RunSoFar& run_;
  Builder builder_;
  Slots known_;
  std::unordered_map<ValueId, Tensor> answers_;
  size_t asked_ = 0;
};

void Segmenter::lower(const Function& function, size_t input_count) {
  std::vector<Value> operands;
  operands.reserve(input_count);
  for (size_t slot = 0; slot < input_count; ++slot) {
    operands.push_back(input(static_cast<Slot>(slot)));
  }
  ask(Segment::End::results, function.lower(builder_, operands));
}

Tensor Segmenter::value_of(Value value) {
  Tensor& answer = answers_[value.id()];
  if (!answer) {
    // A copy, since plans may keep it as a constant.
    const Tensor& found = run_.on_host(ask(Segment::End::need, {&value, 1}).operands[0]);
    answer = Tensor(found.dtype(), found.shape());
    copy_tensor(found, answer);
  }
  return answer;
}

std::vector<Value> Segmenter::call(Builder& /*builder*/, const HostFunction& function,
                                   std::span<const Value> operands) {
  const Slot first = ask(Segment::End::call, operands, function).next_slot();
  const Path path = run_.path();
  const Slot end =
      asked_ < path.size() ? path[asked_]->first_slot : static_cast<Slot>(run_.slots().size());
  std::vector<Value> results;
  for (Slot slot = first; slot < end; ++slot) results.push_back(input(slot));
  return results;
}

const Segment& Segmenter::ask(Segment::End end, std::span<const Value> operands,
                              const HostFunction& function) {
  if (asked_ == run_.path().size()) add_segment(end, operands, function);
  const Segment& segment = *run_.path()[asked_++];
  known_.insert(segment.kept.begin(), segment.kept.end());
  return segment;
}

void Segmenter::add_segment(Segment::End end, std::span<const Value> operands,
                            const HostFunction& function) {
  const auto segment = std::make_shared<Segment>();
  segment->end = end;
  segment->function = function;
  segment->names = builder_.names;
  segment->first_slot = static_cast<Slot>(run_.slots().size());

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
  Subgraph subgraph = last && asked_ == 0 ? whole(operands) : cut(builder_.graph(), known_, values);
  subgraph.outputs = std::move(outputs);
  compiler_.compile(std::move(subgraph), *segment, run_.beside());

  for (const Value& operand : last ? std::span<const Value>() : operands) {
    if (!operand || (operand.constant() && !known_.contains(operand.id()))) {
      segment->operands.push_back(segment->next_slot());
      segment->constants.push_back(operand ? operand.constant().load() : Tensor());
    } else {
      const Slots& slots = known_.contains(operand.id()) ? known_ : segment->kept;
      segment->operands.push_back(slots.at(operand.id()));
    }
  }
  run_.advance(segment);
}

// Unlike `cut`, this copies nothing.
Subgraph Segmenter::whole(std::span<const Value> results) {
  Subgraph subgraph;
  for (const ValueId id : builder_.graph().inputs) subgraph.inputs.push_back(known_.at(id));
  subgraph.graph = builder_.finish(results);
  return subgraph;
}

Value Segmenter::input(Slot slot) {
  const Tensor& tensor = *run_.slots()[slot];
  if (!tensor) return {};
  const Value value = builder_.input(type_of(tensor));
  known_.emplace(value.id(), slot);
  return value;
}

}  // namespace

void lower_rest(const Function& function, size_t input_count, Compiler& compiler, RunSoFar& run) {
  const auto allowance = compiler.allowance();
  Segmenter(compiler, run).lower(function, input_count);
}

}  // namespace rabbet
