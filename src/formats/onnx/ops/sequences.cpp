// Sequences and optionals, which exist only while lowering. A full optional is its element.
#include <algorithm>

#include "base/allowance.h"
#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/loop.h"
#include "ops/ranges.h"

namespace rabbet::onnx {
namespace {

// A negative position counts from the end. `beyond` is 1 where the end itself may be named.
int64_t position_in(const Values& elements, const Call& call, size_t input, int64_t beyond = 0) {
  const int64_t size = std::ssize(elements);
  const int64_t given = call.optional(input) ? call.need_integer(input) : Extent(size + beyond - 1);
  if (given < -size || given >= size + beyond)
    fail("position {} is outside a sequence of {}", given, size);
  return given < 0 ? given + size : given;
}

AnyValue sequence_of(const Values& elements) { return AnyValue(Sequence::of(elements)); }

Results construct_sequence(const Call& call) { return sequence_of(call.tensors()); }

Results sequence_at(const Call& call) {
  const Sequence& sequence = call.sequence(0);
  if (std::ranges::any_of(sequence.parts, &Sequence::Part::is_stack)) {
    // What has just been appended is read without joining it to the rest.
    if (!sequence.parts.back().is_stack && call[1].constant() && call.need_integer(1) == -1)
      return sequence.parts.back().tensor;
    const Values stacks = sequence.stacks();
    if (stacks.size() == 1) return gather(stacks[0], reshape(call[1], {}), 0);
  }
  const Values elements = sequence.elements();
  return elements[position_in(elements, call, 1)];
}

Results sequence_length(const Call& call) {
  Value stacked;
  int64_t single = 0;
  for (const auto& [tensor, is_stack] : call.sequence(0).parts) {
    if (is_stack) stacked = plus(extent_of(tensor, 0), stacked);
    single += !is_stack;
  }
  return stacked && single == 0 ? stacked : plus(integer_scalar(call.builder, single), stacked);
}

Results sequence_insert(const Call& call) {
  if (!call.optional(2)) {
    Sequence longer = call.sequence(0);
    longer.parts.push_back({call[1]});
    return AnyValue(std::move(longer));
  }
  Values elements = call.sequence(0).elements();
  elements.insert(elements.begin() + position_in(elements, call, 2, 1), call[1]);
  return sequence_of(elements);
}

Results sequence_erase(const Call& call) {
  Values elements = call.sequence(0).elements();
  elements.erase(elements.begin() + position_in(elements, call, 1));
  return sequence_of(elements);
}

// The layers of a stack, end to end along their `axis`.
Value joined_layers(Value layers, int64_t axis) {
  axis = normal_axis(axis, layers.rank() - 1);
  auto shape = layers.shape();
  shape[axis + 1] = shape[axis + 1] * shape[0];
  shape.erase(shape.begin());
  return reshape(move_axis(layers, 0, axis), shape);
}

Results join_sequence(const Call& call) {
  const int64_t axis = call.integer("axis");
  const bool new_axis = call.flag("new_axis");
  spend_nodes(std::ssize(call.sequence(0).parts));
  Values parts;
  for (const auto& [tensor, is_stack] : call.sequence(0).parts) {
    if (is_stack) {
      parts.push_back(new_axis ? move_axis(tensor, 0, axis) : joined_layers(tensor, axis));
    } else {
      parts.push_back(new_axis ? unsqueeze(tensor, axis) : tensor);
    }
  }
  return concat(parts, axis);
}

Results split_to_sequence(const Call& call) {
  const Value x = call[0], given = call.optional(1);
  const int64_t axis = normal_axis(call.integer("axis", 0), x.rank());
  if (given && given.rank() > 0) return sequence_of(split_into(x, axis, need_extents(given)));
  const int64_t extent = given ? positive(call.need_integer(1), "split") : Extent(1);
  // PyTorch writes `unbind` with a split of 1, and counts on `keepdims` all the same.
  const bool keeps_axis = extent > 1 || call.flag("keepdims", true);
  Sequence pieces;
  auto rest = x.dim(axis);
  if (rest / extent > kShortLoop) {
    auto shape = x.shape();
    shape[axis] = rest / extent;
    if (keeps_axis) shape.insert(shape.begin() + axis + 1, extent);
    const Value even = slice(x, axis, 0, shape[axis] * extent);
    pieces.parts.push_back({move_axis(reshape(even, shape), axis, 0), true});
    rest = rest % extent;
  }
  for (int64_t left = rest; left > 0; left -= extent) {
    const Value piece = slice(x, axis, x.dim(axis) - left, std::min(extent, left));
    pieces.parts.push_back({keeps_axis ? piece : squeeze(piece, axis)});
  }
  return AnyValue(std::move(pieces));
}

Results map_each(const Call& call) {
  const Body& body = call.graph("body");
  std::vector<Values> lists{call.sequence(0).elements()};
  const size_t size = lists[0].size();
  spend_nodes(std::ssize(lists[0]));
  foresee_nodes(std::ssize(lists[0]), std::ssize(body.nodes));
  for (size_t i = 1; i < call.size(); ++i) {
    lists.push_back(call.any(i).sequence ? call.sequence(i).elements() : Values{call[i]});
    if (call.any(i).sequence) expect_size(lists[i].size(), size, "each sequence");
  }
  std::vector<Values> outputs(body.outputs.size());
  for (size_t index = 0; index < size; ++index) {
    std::vector<AnyValue> inputs(lists.size());
    for (size_t i = 0; i < lists.size(); ++i)
      inputs[i] = lists[i][call.any(i).sequence ? index : 0];
    const std::vector<AnyValue> results = call.inline_graph(body, inputs);
    call.keep(results);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(results[i].tensor);
  }
  std::vector<AnyValue> results(outputs.size());
  std::transform(outputs.begin(), outputs.end(), results.begin(), sequence_of);
  return results;
}

Results make_optional(const Call& call) { return call.any(0); }

Results has_element(const Call& call) {
  return full(call.builder, DType::boolean, {}, call.any(0).is_empty() ? 0 : 1);
}

Results get_element(const Call& call) {
  if (call.any(0).is_empty()) fail("the optional is empty");
  return call.any(0);
}

constexpr Operator kSequencesTable[] = {
    {"ConcatFromSequence", join_sequence, 1, "axis new_axis"},
    {"Optional", make_optional, 1, "type"},
    {"OptionalGetElement", get_element, 1},
    {"OptionalHasElement", has_element, 1},
    {"SequenceAt", sequence_at, 2},
    {"SequenceConstruct", construct_sequence, kVariadic},
    {"SequenceEmpty", construct_sequence, 0, "dtype"},
    {"SequenceErase", sequence_erase, 2},
    {"SequenceInsert", sequence_insert, 3},
    {"SequenceLength", sequence_length, 1},
    {"SequenceMap", map_each, kVariadic, "body"},
    {"SplitToSequence", split_to_sequence, 2, "axis keepdims"},
};

}  // namespace

const Operators kSequences = kSequencesTable;

}  // namespace rabbet::onnx
