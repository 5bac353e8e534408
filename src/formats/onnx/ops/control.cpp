// If, Loop and Scan. A loop is unrolled if it is short or carries sequences, and otherwise the host
// runs its body's own plan.
#include <algorithm>
#include <limits>

#include "base/allowance.h"
#include "base/watch.h"
#include "formats/onnx/lower.h"
#include "formats/onnx/operators.h"
#include "ir/evaluate.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"

namespace rabbet::onnx {
namespace {

// In steps. Unrolled ones share one plan with their surroundings, but each makes that plan larger.
constexpr int64_t kShortLoop = 8;
// Short loops inside each other multiply, so from so many nodes on they go to the host too.
constexpr int64_t kUnrolledNodes = 1 << 16;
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
  Type empty_stack(size_t output) const {
    const TensorInfo& info = body->declared_outputs[state_size + output];
    Type type{info.dtype, {0}};
    for (const Dimension& axis : info.shape)
      type.shape.push_back(std::max<int64_t>(axis.extent, 0));
    return type;
  }

  Tensor step_number(int64_t step) const {
    return from_integers(DType::i64, Shape(body->declared_inputs[0].shape.size(), 1), {&step, 1});
  }
};

std::vector<AnyValue> unroll_loop(const Call& call, const Repetition& loop, int64_t steps,
                                  std::vector<AnyValue> state, const Values& scanned) {
  std::vector<Values> layers(loop.stacked_size());
  if (!loop.is_loop) foresee_nodes(steps, kNodesPerStep + std::ssize(loop.body->nodes));
  for (int64_t step = 0; step < steps; ++step) {
    check_watch();
    if (loop.is_loop && need_integers(reshape(state[0].tensor, {}))[0] == 0) break;
    spend_nodes(kNodesPerStep);
    if (loop.is_loop)
      state.insert(state.begin(), call.builder.constant(Constant::of(loop.step_number(step))));
    for (const Value input : scanned) state.emplace_back(pick(input, 0, step));
    state = call.inline_graph(*loop.body, state);
    call.keep(state);
    for (size_t i = 0; i < layers.size(); ++i)
      layers[i].push_back(state[loop.state_size + i].tensor);
    state.resize(loop.state_size);
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    const Type none = loop.empty_stack(i);
    state.emplace_back(layers[i].empty() ? full(call.builder, none.dtype, none.shape, 0)
                                         : stack(layers[i], 0));
  }
  return state;
}

Tensor layer_of(const Tensor& tensor, int64_t index) {
  const Tensor layer(tensor.dtype(), Shape(tensor.shape().begin() + 1, tensor.shape().end()));
  std::copy_n(static_cast<const std::byte*>(tensor.data()) + index * layer.bytes(), layer.bytes(),
              static_cast<std::byte*>(layer.data()));
  return layer;
}

// The layers of one output, side by side.
class StackedOutput {
 public:
  StackedOutput(int64_t most_layers, bool may_end_early, const Limits& limits)
      : most_(most_layers), may_end_early_(may_end_early), limits_(limits) {}

  void push(const Tensor& layer) {
    if (size_ == 0) layer_ = type_of(layer);
    if (type_of(layer) != layer_) {
      fail("a loop's steps gave both {} and {} for one output", text(layer_), text(type_of(layer)));
    }
    const int64_t each = layer_.bytes();
    check_tensor_bytes((size_ + 1) * each, "a loop's stacked output", limits_);
    if (size_ == room_) grow();
    copy_bytes(memory_.get() + size_++ * each, layer.data(), each);
  }

  Tensor finish(const Type& if_none) const {
    if (size_ == 0) return {if_none.dtype, if_none.shape};
    return {layer_.dtype, joined({size_}, layer_.shape), memory_.get(), memory_};
  }

 private:
  // The room doubles toward all the steps, so a loop that takes them wastes none.
  void grow() {
    const int64_t each = layer_.bytes();
    int64_t room = std::min(most_, limits_.tensor_bytes / std::max<int64_t>(each, 1));
    while (may_end_early_ && room > 1 && room - room / 2 > size_) room -= room / 2;
    const std::shared_ptr<std::byte> larger = allocate_charged(room * each);
    copy_bytes(larger.get(), memory_.get(), size_ * each);
    memory_ = larger;
    room_ = room;
  }

  int64_t most_;
  bool may_end_early_;
  Limits limits_;
  Type layer_;
  int64_t size_ = 0, room_ = 0;
  std::shared_ptr<std::byte> memory_;
};

// Takes the number of steps, the state, the scanned inputs and the captures.
std::vector<Tensor> repeat_on_host(const Repetition& loop, const Limits& limits, Host& host,
                                   std::span<const Tensor> operands) {
  const int64_t steps = element(operands[0], 0).whole;
  const std::span captures = operands.last(loop.body->captures.size());
  const std::span scanned =
      operands.first(operands.size() - captures.size()).subspan(1 + loop.state_size);
  std::vector<Tensor> state(operands.begin() + 1, scanned.begin());
  std::vector<StackedOutput> stacks(loop.stacked_size(),
                                    StackedOutput(steps, loop.is_loop, limits));
  for (int64_t step = 0; step < steps; ++step) {
    check_watch();
    if (loop.is_loop && element(state[0].reshaped({}), 0).whole == 0) break;
    if (loop.is_loop) state.insert(state.begin(), loop.step_number(step));
    for (const Tensor& input : scanned) state.push_back(layer_of(input, step));
    state.insert(state.end(), captures.begin(), captures.end());
    state = host.run(*loop.body, state);
    for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push(state[loop.state_size + i]);
    state.resize(loop.state_size);
  }
  for (size_t i = 0; i < stacks.size(); ++i) state.push_back(stacks[i].finish(loop.empty_stack(i)));
  return state;
}

// The types of what a step would stack, found by lowering the body aside. There are none if that
// needs data, or if no step could be taken on these operands.
std::vector<Type> layer_types(const Call& call, const Repetition& loop,
                              const std::vector<AnyValue>& state, const Values& scanned) try {
  Builder aside;
  const auto stand_in = [&](Value x) {
    return !x ? x : x.constant() ? aside.constant(x.constant()) : aside.input(x.type());
  };
  const auto stand_ins = [&](std::vector<AnyValue> items) {
    for (AnyValue& item : items) {
      item.tensor = stand_in(item.tensor);
      if (!item.sequence) continue;
      Values elements = *item.sequence;
      std::ranges::transform(elements, elements.begin(), stand_in);
      item = AnyValue::sequence_of(std::move(elements));
    }
    return items;
  };
  std::vector<AnyValue> inputs = stand_ins(state);
  if (loop.is_loop) inputs.insert(inputs.begin(), aside.input(type_of(loop.step_number(0))));
  for (const Value x : scanned)
    inputs.emplace_back(aside.input({x.dtype(), Shape(x.shape().begin() + 1, x.shape().end())}));
  const Watcher unwatched;
  const std::vector<AnyValue> outputs =
      Walk(aside, *loop.body, unwatched).run(inputs, stand_ins(call.captured_by(*loop.body)));
  std::vector<Type> types;
  for (const AnyValue& layer : std::span(outputs).subspan(loop.state_size))
    types.push_back(layer.tensor.type());
  return types;
} catch (const Error& error) {
  if (error.kind() == Error::Kind::limit || error.kind() == Error::Kind::cancelled ||
      error.kind() == Error::Kind::file)
    throw;
  return {};
}

std::vector<AnyValue> take_steps(const Call& call, const Repetition& loop, Value steps,
                                 const std::vector<AnyValue>& state, const Values& scanned) {
  const Body& body = *loop.body;
  expect_size(body.inputs.size(), state.size() + scanned.size() + (loop.is_loop ? 1 : 0),
              "the body's inputs");
  if (body.outputs.size() < state.size())
    fail("its body gives {} outputs for a state of {}", body.outputs.size(), state.size());
  Values operands{steps};
  for (const AnyValue& item : state) operands.push_back(item.tensor);
  operands.insert(operands.end(), scanned.begin(), scanned.end());
  for (const AnyValue& item : call.captured_by(body)) operands.push_back(item.tensor);
  const bool all_tensors =
      std::all_of(operands.begin(), operands.end(), [](Value v) { return static_cast<bool>(v); });
  const bool is_short = steps.constant() && need_integers(steps)[0] <= kShortLoop;
  if (!all_tensors || (is_short && nodes_spent() < kUnrolledNodes)) {
    return unroll_loop(call, loop, need_integers(steps)[0], state, scanned);
  }
  const Values results = call.builder.call(
      [loop, limits = limits()](Host& host, std::span<const Tensor> in) {
        return repeat_on_host(loop, limits, host, in);
      },
      operands);
  return {results.begin(), results.end()};
}

std::vector<AnyValue> lower_repetition(const Call& call, const Repetition& loop, Value steps,
                                       const std::vector<AnyValue>& state, const Values& scanned) {
  std::vector<AnyValue> results = take_steps(call, loop, steps, state, scanned);
  if (loop.stacked_size() == 0 || results.back().tensor.dim(0) > 0) return results;
  auto next = results.begin() + std::ssize(state);
  for (const Type& layer : layer_types(call, loop, state, scanned))
    *next++ = full(call.builder, layer.dtype, joined({0}, layer.shape), 0);
  return results;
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
    const Dims list = call.integers(name);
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
