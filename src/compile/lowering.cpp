#include "compile/lowering.h"

#include "compile/observed.h"
#include "ir/trace.h"

namespace rabbet {
namespace {

using End = Outline::End;

// Carries a segment's error past the readers, which would blame the node that they are lowering.
struct RunFailure : std::exception {
  explicit RunFailure(const Error& error) : error(error) {}
  Error error;
};

std::vector<ValueId> ids_of(std::span<const Value> values) {
  std::vector<ValueId> ids;
  for (const Value& value : values) {
    if (value) ids.push_back(value.id());
  }
  return ids;
}

// What varies in this stretch varies in the next, and what is known stays known.
Sight sight_of(Value value) {
  if (!value) return {};
  const ValueInfo& info = value.builder().graph().values[value.id()];
  const bool listed = info.constant || (info.derived && !info.derived->make);
  const bool known = listed && info.type->size() > 0 && info.type->size() <= kMostVarying;
  const Extents numbers = known ? value.builder().elements(value) : value.shape();
  Sight sight{0, known};
  // Marking 0 and 1 too keeps their plans from multiplying those of the later stretches.
  for (size_t i = 0; i < std::min<size_t>(numbers.size(), 64); ++i) {
    if (numbers[i].varies() || numbers[i] == 0 || numbers[i] == 1) sight.varies |= uint64_t{1} << i;
  }
  if (known && is_float(value.dtype()) && !numbers.varies()) sight.varies = 0;
  return sight;
}

class Segmenter : public Oracle {
 public:
  Segmenter(Compiler& compiler, RunSoFar& run) : compiler_(compiler), run_(run), builder_(this) {}

  void lower(const Function& function, std::span<const Sight> inputs,
             std::optional<std::span<const int32_t>> readers);
  Extents elements_of(Value value) override;
  std::vector<Value> call(Builder& builder, const HostFunction& function,
                          std::span<const Value> operands) override;

 private:
  const Outline& ask(End end, std::span<const Value> operands, const HostFunction& function = {});
  void add_segment(End end, std::span<const Value> operands, const HostFunction& function);
  Slots add_presets(Outline& outline, std::span<const ValueId> values,
                    std::span<const Value> operands);
  Value input(Slot slot, Sight sight);

  Compiler& compiler_;
  RunSoFar& run_;
  Trace trace_;
  Trace::Mark start_;  // Of the segment that is being lowered.
  Builder builder_;
  Slots known_;
  std::span<const int32_t> readers_;
  size_t asked_ = 0;
  bool keeps_inputs_ = true;
  Slot inputs_ = 0, replaced_inputs_ = 0;  // How many.
};

void Segmenter::lower(const Function& function, std::span<const Sight> inputs,
                      std::optional<std::span<const int32_t>> readers) {
  std::vector<Value> operands;
  operands.reserve(inputs.size());
  for (const Sight sight : inputs) operands.push_back(input(std::ssize(operands), sight));
  if (readers) readers_ = *readers;
  keeps_inputs_ = function.keeps_inputs();
  inputs_ = static_cast<Slot>(inputs.size());
  replaced_inputs_ = static_cast<Slot>(function.replaced_inputs());
  ask(readers ? End::pause : End::results, function.lower(builder_, operands));
}

Extents Segmenter::elements_of(Value value) {
  Extents elements;
  const Tensor& found = run_.on_host(ask(End::need, {&value, 1}).operands[0]);
  for_each_element(found, Sight().varies, [&](int64_t number, bool varies, DType dtype) {
    elements.push_back(trace_.observe(number, varies, dtype));
  });
  return elements;
}

std::vector<Value> Segmenter::call(Builder& /*builder*/, const HostFunction& function,
                                   std::span<const Value> operands) {
  const Slot first = ask(End::call, operands, function).next_slot();
  const Path path = run_.own_path();
  const Outline* next = asked_ < path.size() ? path[asked_]->outline.get() : nullptr;
  const int64_t end =
      next ? next->first_slot - std::ssize(next->presets) : std::ssize(run_.slots());
  std::vector<Value> results;
  for (Slot slot = first; slot < end; ++slot) results.push_back(input(slot, {}));
  return results;
}

const Outline& Segmenter::ask(End end, std::span<const Value> operands,
                              const HostFunction& function) {
  if (asked_ == run_.own_path().size()) add_segment(end, operands, function);
  const Outline& outline = *run_.own_path()[asked_++]->outline;
  // Later segments name these formulas by their positions, and would give wrong answers.
  if (!trace_.repeats(start_, outline.formulas))
    refuse("lowering for these shapes went another way than for earlier ones");
  start_ = trace_.mark();
  known_.insert(outline.kept.begin(), outline.kept.end());
  return outline;
}

void Segmenter::add_segment(End end, std::span<const Value> operands,
                            const HostFunction& function) {
  // A later lowering passes over all from here on.
  const Trace::Mark lowered = trace_.mark();
  const Graph& graph = builder_.graph();
  const auto outline = std::make_shared<Outline>();
  outline->end = end;
  outline->function = function;
  outline->names = builder_.names;
  outline->keeps_inputs = keeps_inputs_;
  for (size_t i = 0; i < readers_.size() && end == End::pause; ++i)
    outline->carried.push_back({sight_of(operands[i]), readers_[i]});

  const bool last = end == End::results;
  std::vector<ValueId> values = ids_of(operands);
  if (!last) {
    const bool goes_on = end != End::pause && builder_.live;
    values = worth_keeping(graph, known_, values, goes_on ? ids_of(builder_.live()) : values);
  }
  const Slots presets = add_presets(*outline, values, last ? std::span<const Value>() : operands);
  known_.insert(presets.begin(), presets.end());
  if (!last) outline->kept = presets;

  std::vector<Slot> outputs;
  for (const ValueId id : values) {
    outputs.push_back(outline->add_slot(graph.form(id)));
    if (!last) outline->kept.emplace(id, outputs.back());
  }
  for (const Value& operand : last ? std::span<const Value>() : operands) {
    const ValueId id = operand ? operand.id() : -1;
    outline->operands.push_back((known_.contains(id) ? known_ : outline->kept).at(id));
  }
  if (last) outline->operands = outputs;
  for (Slot i = 1; last && i <= replaced_inputs_; ++i)
    outline->replaced.emplace(outputs.end()[-i], inputs_ - i);
  // Later segments fold constants in as before.
  for (const auto& [id, slot] : presets) {
    if (id >= 0 && !graph.constant(id)) continue;
    known_.erase(id);
    outline->kept.erase(id);
  }

  Subgraph subgraph = cut(graph, known_, values);
  subgraph.outputs = std::move(outputs);
  if (last) builder_.finish({});  // It would hold all that was folded on the way.
  const std::shared_ptr<const void> trials = compiler_.draft(std::move(subgraph), *outline);
  const Valuation valuation = trace_.valuation();
  outline->formulas = trace_.take(start_, lowered);
  const std::shared_ptr<Segment> segment = compiler_.compile(outline, valuation, run_.beside());
  for (Outline::Piece& piece : outline->pieces) {
    if (!outline->formulas.varies) piece.draft = nullptr;
  }
  try {
    run_.advance(segment, *outline);
  } catch (const Error& error) {
    throw RunFailure(error);
  }
}

// The derived values that `values` read, and the operands that no piece gives. An absent one is -1.
Slots Segmenter::add_presets(Outline& outline, std::span<const ValueId> values,
                             std::span<const Value> operands) {
  const Graph& graph = builder_.graph();
  std::vector<ValueId> ids = derived_sources(graph, known_, values);
  for (const Value& operand : operands) {
    if (!operand || !operand.producer()) ids.push_back(operand ? operand.id() : -1);
  }
  Slots slots;
  outline.first_slot = static_cast<Slot>(run_.slots().size());
  for (const ValueId id : ids) {
    if (known_.contains(id) || !slots.emplace(id, outline.first_slot).second) continue;
    ++outline.first_slot;
    Outline::Preset& preset = outline.presets.emplace_back();
    if (id < 0) continue;
    preset = {.derived = graph.values[id].derived, .form = graph.form(id)};
    if (graph.constant(id)) preset.tensor = graph.constant(id).load();
  }
  return slots;
}

Value Segmenter::input(Slot slot, Sight sight) {
  const Tensor& tensor = *run_.slots()[slot];
  Extents numbers;
  for_each_number(tensor, sight, [&](int64_t number, bool varies, DType dtype) {
    numbers.push_back(trace_.observe(number, varies, dtype));
  });
  if (!tensor) return {};
  const size_t end = kHeaderNumbers + tensor.shape().size();
  const Form form{tensor.dtype(), numbers.part(kHeaderNumbers, end)};
  if (sight.known) return builder_.derive(form, {numbers.part(end, numbers.size())});
  const Value value = builder_.input(form);
  known_.emplace(value.id(), slot);
  return value;
}

}  // namespace

void lower_rest(const Function& function, std::span<const Sight> inputs,
                std::optional<std::span<const int32_t>> readers, Compiler& compiler,
                RunSoFar& run) {
  const auto allowance = compiler.allowance();
  try {
    Segmenter(compiler, run).lower(function, inputs, readers);
  } catch (const RunFailure& failure) {
    throw failure.error;
  }
}

}  // namespace rabbet
