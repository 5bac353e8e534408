// If, Loop and Scan. The host runs a loop's body as a plan of its own, unless the loop is short, is
// trained or has sequences that cannot be handed to the host as tensors; then it is unrolled.
#include <algorithm>
#include <limits>

#include "base/allowance.h"
#include "base/watch.h"
#include "formats/onnx/lower.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/sliced_captures.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/loop.h"

namespace rabbet::onnx {
namespace {

constexpr int64_t kNodesPerStep = 16;  // What a step costs besides its body.

Results branch(const Call& call) {
  return call.inline_graph(call.graph(call.need_integer(0) ? "then_branch" : "else_branch"), {});
}

// A body takes what is new in this step and the state, and gives the next state and the layers of
// the stacked outputs. A Loop's condition counts as the first of its state.
struct Repetition {
  const Body* body;
  size_t state_size;
  bool is_loop;  // Its new input is the step's number, and comes first. A Scan's come last.

  size_t stacked_size() const { return body->outputs.size() - state_size; }

  // A stack of no layers, as the file declares them.
  Value empty_stack(Builder& builder, size_t output) const {
    const TensorInfo& info = body->declared_outputs[state_size + output];
    Shape shape{0};
    for (const Dimension& axis : info.shape) shape.push_back(std::max<int64_t>(axis.extent, 0));
    return full(builder, in_graph(info.dtype), shape, 0);
  }

  // `step` is a scalar, and `layers` are those of the scanned inputs.
  std::vector<AnyValue> inputs(Value step, std::vector<AnyValue> state,
                               const Values& layers) const {
    if (is_loop)
      state.insert(state.begin(), with_rank(step, std::ssize(body->declared_inputs[0].shape)));
    state.insert(state.end(), layers.begin(), layers.end());
    return state;
  }
};

// These two give the last state and then the stacked outputs, which are absent if no step is taken.
std::vector<AnyValue> unroll_loop(const Call& call, const Repetition& loop, int64_t steps,
                                  std::vector<AnyValue> state, const Values& scanned) {
  std::vector<Values> stacks(loop.stacked_size());
  if (!loop.is_loop) foresee_nodes(steps, kNodesPerStep + std::ssize(loop.body->nodes));
  for (int64_t step = 0; step < steps; ++step) {
    check_watch();
    if (loop.is_loop && need_integers(reshape(state[0].tensor, {}))[0] == 0) break;
    spend_nodes(kNodesPerStep);
    Values layers = scanned;
    for (Value& layer : layers) layer = pick(layer, 0, step);
    state = call.inline_graph(
        *loop.body, loop.inputs(integer_scalar(call.builder, step), std::move(state), layers));
    call.keep(state);
    for (size_t i = 0; i < stacks.size(); ++i)
      stacks[i].push_back(state[loop.state_size + i].tensor);
    state.resize(loop.state_size);
  }
  for (const Values& layers : stacks)
    state.emplace_back(layers.empty() ? Value() : stack(layers, 0));
  return state;
}

// How a part of the state, or a capture, gets to the host.
enum class Passage : uint8_t {
  condition,  // It is true in every step, so it is fixed, and its next value ends the loop.
  carried,
  carried_stack,  // A sequence, as one tensor.
  appended,       // A step starts from an empty sequence, and what it appends is stacked.
  fixed,
  fixed_stack,
};

AnyValue sequence_in(Value stack) { return AnyValue(Sequence{{{stack, true}}}); }

// Absent unless it is a sequence whose elements have one type.
Value whole_stack(const AnyValue& item) {
  const Values stacks = item.sequence ? item.sequence->stacks() : Values();
  return stacks.size() == 1 ? stacks[0] : Value();
}

std::vector<AnyValue> item_stand_ins(Builder& aside, std::vector<AnyValue> items) {
  for (AnyValue& item : items) {
    for (Value* x : {&item.tensor, &item.maps.keys, &item.maps.values}) *x = stand_in(aside, *x);
    if (!item.sequence) continue;
    Sequence elements = *item.sequence;
    for (Sequence::Part& part : elements.parts) part.tensor = stand_in(aside, part.tensor);
    item = AnyValue(std::move(elements));
  }
  return items;
}

// Calls `lower` with stand-ins for the inputs and the captures of a step.
void lower_step_aside(const Call& call, const Repetition& loop, const std::vector<AnyValue>& state,
                      const Values& scanned,
                      const std::function<void(Builder&, const StepOperands&)>& lower) {
  lower_aside([&](Builder& aside) {
    Values layers = scanned;
    for (Value& x : layers) x = aside.input({x.dtype(), x.shape().part(1, x.rank())});
    lower(aside, {loop.inputs(aside.input(DType::i64), item_stand_ins(aside, state), layers),
                  item_stand_ins(aside, call.captured_by(*loop.body))});
  });
}

// True if a step leaves all types of the state as they are, except that carried stacks may grow.
// Their lengths are tried far apart, so that an element whose shape follows one shows.
bool keeps_types(const Call& call, const Repetition& loop, const std::vector<AnyValue>& state,
                 std::span<const Passage> passages) {
  constexpr int64_t kMore = 101;
  int kept = 0;
  for (const int64_t more : {int64_t{0}, kMore}) {
    lower_step_aside(call, loop, state, {}, [&](Builder& aside, StepOperands given) {
      const std::span before = std::span(given.inputs).subspan(1);
      std::vector<Form> forms(state.size());
      for (size_t i = 1; i < state.size(); ++i) {
        if (passages[i] == Passage::appended) continue;
        const bool is_stack = passages[i] == Passage::carried_stack;
        forms[i] = (is_stack ? whole_stack(before[i]) : before[i].tensor).form();
        if (is_stack) forms[i].shape[0] = forms[i].shape[0] + more;
        before[i] = is_stack ? sequence_in(aside.input(forms[i])) : aside.input(forms[i]);
      }
      const Watcher unwatched;
      const auto after = Walk(aside, *loop.body, unwatched).run(given.inputs, given.captures);
      for (size_t i = 1; i < state.size(); ++i) {
        if (passages[i] == Passage::appended) continue;
        const bool is_stack = passages[i] == Passage::carried_stack;
        const Value x = is_stack ? whole_stack(after[i]) : after[i].tensor;
        if (!x || x.rank() != std::ssize(forms[i].shape)) return;
        if (is_stack && x.dim(0) > forms[i].shape[0]) forms[i].shape[0] = x.dim(0);
        if (x.dtype() != forms[i].dtype || x.shape() != forms[i].shape) return;
      }
      ++kept;
    });
  }
  return kept == 2;
}

// A step as the host takes it.
struct HostStep {
  StepOperands operands(const LoopOperands& given) const;
  Values lower_bounds(Builder& builder, const LoopOperands& given) const;
  LoopResults lower(Builder& builder, const LoopOperands& given) const;

  Repetition loop;
  std::vector<Passage> passages;
  SlicedCaptures sliced;
};

StepOperands HostStep::operands(const LoopOperands& given) const {
  std::vector<AnyValue> items;
  auto carried = given.carried.begin(), fixed = given.fixed.begin();
  for (const Passage passage : passages) {
    if (passage == Passage::appended) {
      items.emplace_back(Sequence());
      continue;
    }
    const bool is_carried = passage == Passage::carried || passage == Passage::carried_stack;
    const Value x = is_carried ? *carried++ : *fixed++;
    const bool is_stack = passage == Passage::carried_stack || passage == Passage::fixed_stack;
    items.push_back(is_stack ? sequence_in(x) : x);
  }
  const auto captures = items.begin() + static_cast<int64_t>(loop.state_size);
  return {loop.inputs(given.turns, {items.begin(), captures}, given.scanned),
          {captures, items.end()}};
}

Values HostStep::lower_bounds(Builder& builder, const LoopOperands& given) const {
  const Watcher unwatched;
  Walk walk(builder, *loop.body, unwatched);
  return sliced.lower_bounds(walk, operands(given));
}

LoopResults HostStep::lower(Builder& builder, const LoopOperands& given) const {
  const Watcher unwatched;
  Walk walk(builder, *loop.body, unwatched);
  const std::vector<AnyValue> outputs = sliced.lower_rest(walk, operands(given), given.windows);
  LoopResults results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto& [tensor, sequence, maps] = outputs[i];
    if (i < loop.state_size && passages[i] == Passage::appended) {
      results.stacks.push_back(sequence->stacks());
    } else if (i < loop.state_size && passages[i] == Passage::carried_stack) {
      results.carried.push_back(whole_stack(outputs[i]));
      if (!results.carried.back())
        refuse("output '{}' has elements of several shapes",
               loop.body->names[loop.body->outputs[i]]);
    } else if (!tensor) {
      refuse("output '{}' is not a tensor", loop.body->names[loop.body->outputs[i]]);
    } else if (i >= loop.state_size) {
      results.stacks.push_back({unsqueeze(tensor, 0)});
    } else if (passages[i] == Passage::condition) {
      results.go = tensor;
    } else {
      results.carried.push_back(tensor);
    }
  }
  return results;
}

// The captures are the last of so many `fixed` operands.
LoopBody body_of(const std::shared_ptr<const HostStep>& step, size_t fixed) {
  const Body& source = *step->loop.body;
  LoopBody body{
      .key = mix(mix(0, source.id), step->sliced.nodes),
      .lower = [step](Builder& builder,
                      const LoopOperands& given) { return step->lower(builder, given); },
      .stacks = step->loop.stacked_size() + std::ranges::count(step->passages, Passage::appended),
      .windows = step->sliced.windows,
      .bounds = [step](Builder& builder,
                       const LoopOperands& given) { return step->lower_bounds(builder, given); },
      .unread = step->sliced.unread};
  for (const Passage passage : step->passages)
    body.key = mix(body.key, static_cast<uint64_t>(passage));
  for (LoopWindow& window : body.windows) window.operand += fixed - source.captures.size();
  for (size_t& operand : body.unread) operand += fixed - source.captures.size();
  return body;
}

// Gives nothing if the host cannot run the loop.
std::optional<std::vector<AnyValue>> repeat_on_host(const Call& call, const Repetition& loop,
                                                    Value steps, std::vector<AnyValue> state,
                                                    const Values& scanned) {
  const Body& body = *loop.body;
  LoopOperands operands{.turns = steps, .scanned = scanned};
  std::vector<Passage> passages;
  for (size_t i = 0; i < state.size(); ++i) {
    if (loop.is_loop && i == 0) {
      operands.go = state[0].tensor;
      operands.fixed.push_back(full(call.builder, DType::boolean, Shape(operands.go.rank(), 1), 1));
      passages.push_back(Passage::condition);
    } else if (state[i].tensor) {
      operands.carried.push_back(state[i].tensor);
      passages.push_back(Passage::carried);
    } else if (state[i].sequence && appended_output(body, body.inputs[i + 1]) == i) {
      passages.push_back(Passage::appended);
    } else if (const Value stack = whole_stack(state[i]); stack && loop.is_loop) {
      operands.carried.push_back(stack);
      passages.push_back(Passage::carried_stack);
    } else {
      return {};
    }
  }
  for (const AnyValue& capture : call.captured_by(body)) {
    operands.fixed.push_back(capture.sequence ? whole_stack(capture) : capture.tensor);
    if (!operands.fixed.back()) return {};
    passages.push_back(capture.sequence ? Passage::fixed_stack : Passage::fixed);
  }
  const auto step = std::make_shared<HostStep>(HostStep{loop, passages});
  // The condition stands in as the constant that it is in a step.
  if (loop.is_loop) state[0] = operands.fixed[0];
  if (std::ranges::count(passages, Passage::carried_stack) > 0 &&
      !keeps_types(call, loop, state, passages))
    return {};
  lower_step_aside(call, loop, state, scanned, [&](Builder& aside, const StepOperands& given) {
    step->sliced = find_sliced_captures(aside, body, given);
  });
  const LoopResults results =
      loop_on_host(call.builder, body_of(step, operands.fixed.size()), operands);

  auto carried = results.carried.begin();
  auto stacked = results.stacks.begin();
  for (size_t i = 0; i < state.size(); ++i) {
    if (passages[i] == Passage::carried) state[i] = *carried++;
    if (passages[i] == Passage::carried_stack) state[i] = sequence_in(*carried++);
    if (passages[i] != Passage::appended) continue;
    Sequence longer = *state[i].sequence;
    for (const Value layers : *stacked++) longer.parts.push_back({layers, true});
    state[i] = AnyValue(std::move(longer));
  }
  for (; stacked != results.stacks.end(); ++stacked) {
    if (stacked->size() > 1) {
      fail("a loop's steps gave both {} and {} for one output",
           text(pick((*stacked)[0], 0, 0).type()), text(pick((*stacked)[1], 0, 0).type()));
    }
    state.emplace_back(stacked->empty() ? Value() : stacked->front());
  }
  return state;
}

// The stacked outputs of no steps. Their layers have the types that a step would give, unless that
// needs data, or no step could be taken on these operands.
Values empty_stacks(const Call& call, const Repetition& loop, const std::vector<AnyValue>& state,
                    const Values& scanned) {
  Values stacks(loop.stacked_size());
  for (size_t i = 0; i < stacks.size(); ++i) stacks[i] = loop.empty_stack(call.builder, i);
  lower_step_aside(call, loop, state, scanned, [&](Builder& aside, const StepOperands& given) {
    const Watcher unwatched;
    const std::vector<AnyValue> outputs =
        Walk(aside, *loop.body, unwatched).run(given.inputs, given.captures);
    for (size_t i = 0; i < stacks.size(); ++i) {
      const Value layer = outputs[loop.state_size + i].tensor;
      stacks[i] = full(call.builder, layer.dtype(), joined({0}, layer.shape()), 0);
    }
  });
  return stacks;
}

std::vector<AnyValue> lower_repetition(const Call& call, const Repetition& loop, Value steps,
                                       const std::vector<AnyValue>& state, const Values& scanned) {
  const Body& body = *loop.body;
  expect_size(body.inputs.size(), state.size() + scanned.size() + (loop.is_loop ? 1 : 0),
              "the body's inputs");
  if (body.outputs.size() < state.size())
    fail("its body gives {} outputs for a state of {}", body.outputs.size(), state.size());
  std::optional<std::vector<AnyValue>> results;
  if (!call.builder.stand_in &&
      (!steps.constant() || need_integers(steps)[0] > kShortLoop || !may_unroll()))
    results = repeat_on_host(call, loop, steps, state, scanned);
  if (!results) results = unroll_loop(call, loop, need_integers(steps)[0], state, scanned);
  if (loop.stacked_size() > 0 && !results->back().tensor) {
    std::ranges::copy(empty_stacks(call, loop, state, scanned),
                      results->begin() + std::ssize(state));
  }
  return *std::move(results);
}

// The body's condition ends the loop even if the node gives no first one: exporters write `break`
// so.
Results general_loop(const Call& call) {
  const Value limit = call.optional(0), condition = call.optional(1);
  std::vector<AnyValue> state{condition ? cast(condition, DType::boolean)
                                        : full(call.builder, DType::boolean, {}, 1)};
  for (size_t input = 2; input < call.size(); ++input) state.push_back(call.any(input));
  const Value steps = limit ? reshape(cast(limit, DType::i64), {})
                            : integer_scalar(call.builder, std::numeric_limits<int64_t>::max());
  const Repetition loop{&call.graph("body"), state.size(), true};
  std::vector<AnyValue> results = lower_repetition(call, loop, steps, state, {});
  results.erase(results.begin());
  return results;
}

Value reversed_if(bool reverse, Value x) {
  return reverse && x.dim(0) > 0 ? slice(x, 0, x.dim(0) - 1, x.dim(0), -1) : x;
}

Values scan_once(const Call& call, const Values& inputs) {
  const auto scanned_size =
      static_cast<size_t>(positive(call.integer("num_scan_inputs"), "num_scan_inputs"));
  if (scanned_size > inputs.size())
    fail("it cannot scan {} of {} inputs", scanned_size, inputs.size());
  const auto entry = [&](std::string_view name, size_t i) {
    const Dims& list = call.integers(name);
    if (!list.empty() && i >= list.size())
      fail("attribute '{}' has only {} entries", name, list.size());
    return list.empty() ? 0 : list[i];
  };
  const std::vector<AnyValue> state(inputs.begin(), inputs.end() - scanned_size);
  Values scanned, results;
  for (size_t i = 0; i < scanned_size; ++i) {
    const Value x = move_axis(inputs[state.size() + i], entry("scan_input_axes", i), 0);
    scanned.push_back(
        reversed_if(entry(call.opset < 9 ? "directions" : "scan_input_directions", i), x));
    expect_size(x.dim(0), scanned[0].dim(0), "each scanned axis");
  }
  const Repetition loop{&call.graph("body"), state.size(), false};
  for (const AnyValue& item : lower_repetition(
           call, loop, integer_scalar(call.builder, scanned[0].dim(0)), state, scanned)) {
    results.push_back(item.tensor);
  }
  for (size_t i = 0; i < loop.stacked_size(); ++i) {
    Value& y = results[state.size() + i];
    y = move_axis(reversed_if(entry("scan_output_directions", i), y), 0,
                  entry("scan_output_axes", i));
  }
  return results;
}

// In opset 8 every operand has a batch axis in front.
Results scan(const Call& call) {
  if (call.opset >= 9) return scan_once(call, call.tensors());
  call.without(0, "sequence_lens");
  std::vector<Values> samples(call.graph("body").outputs.size());
  spend_nodes(call[1].dim(0), kNodesPerStep);
  for (int64_t sample = 0; sample < call[1].dim(0); ++sample) {
    Values inputs = call.tensors(1);
    for (Value& input : inputs) input = pick(input, 0, sample);
    const Values outputs = scan_once(call, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) samples[i].push_back(outputs[i]);
  }
  Values results;
  for (const Values& parts : samples) results.push_back(stack(parts, 0));
  return results;
}

constexpr Operator kControlTable[] = {
    {"If", branch, 1, "else_branch then_branch"},
    {"Loop", general_loop, kVariadic, "body"},
    {"Scan", scan, kVariadic,
     "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions"},
};

}  // namespace

const Operators kControl = kControlTable;

}  // namespace rabbet::onnx
