// Sequences and optionals, which exist only while lowering. A full optional is its element.
#include <algorithm>

#include "base/allowance.h"
#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"

namespace rabbet::onnx {
namespace {

// A negative position counts from the end. `beyond` is 1 where the end itself may be named.
int64_t position_in(const Call& call, size_t input, int64_t beyond = 0) {
  const int64_t size = std::ssize(call.sequence(0));
  const int64_t given = call.optional(input) ? call.need_integer(input) : size + beyond - 1;
  if (given < -size || given >= size + beyond)
    fail("position {} is outside a sequence of {}", given, size);
  return given < 0 ? given + size : given;
}

Results construct_sequence(const Call& call) { return AnyValue::sequence_of(call.tensors()); }
Results sequence_at(const Call& call) { return call.sequence(0)[position_in(call, 1)]; }
Results sequence_length(const Call& call) {
  return integer_scalar(call.builder, std::ssize(call.sequence(0)));
}

Results sequence_insert(const Call& call) {
  Values elements = call.sequence(0);
  elements.insert(elements.begin() + position_in(call, 2, 1), call[1]);
  return AnyValue::sequence_of(std::move(elements));
}

Results sequence_erase(const Call& call) {
  Values elements = call.sequence(0);
  elements.erase(elements.begin() + position_in(call, 1));
  return AnyValue::sequence_of(std::move(elements));
}

Results join_sequence(const Call& call) {
  const int64_t axis = call.integer("axis");
  spend_nodes(std::ssize(call.sequence(0)));
  return call.flag("new_axis") ? stack(call.sequence(0), axis) : concat(call.sequence(0), axis);
}

Results split_to_sequence(const Call& call) {
  const Value x = call[0], given = call.optional(1);
  const int64_t axis = call.integer("axis", 0);
  if (given && given.rank() > 0)
    return AnyValue::sequence_of(split_into(x, axis, need_integers(given)));
  const int64_t extent = given ? positive(call.need_integer(1), "split") : 1;
  spend_nodes(x.dim(axis) / extent);
  Values parts;
  for (int64_t start = 0; start < x.dim(axis); start += extent) {
    const Value part = slice(x, axis, start, std::min(extent, x.dim(axis) - start));
    parts.push_back(given || call.flag("keepdims", true) ? part : squeeze(part, axis));
  }
  return AnyValue::sequence_of(std::move(parts));
}

Results map_each(const Call& call) {
  const Body& body = call.graph("body");
  const size_t size = call.sequence(0).size();
  spend_nodes(std::ssize(call.sequence(0)));
  foresee_nodes(std::ssize(call.sequence(0)), std::ssize(body.nodes));
  std::vector<Values> outputs(body.outputs.size());
  for (size_t index = 0; index < size; ++index) {
    std::vector<AnyValue> inputs;
    for (size_t i = 0; i < call.size(); ++i) {
      if (call.any(i).sequence) expect_size(call.sequence(i).size(), size, "each sequence");
      inputs.emplace_back(call.any(i).sequence ? call.sequence(i)[index] : call[i]);
    }
    const std::vector<AnyValue> results = call.inline_graph(body, inputs);
    call.keep(results);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(results[i].tensor);
  }
  std::vector<AnyValue> results(outputs.size());
  std::transform(outputs.begin(), outputs.end(), results.begin(), AnyValue::sequence_of);
  return results;
}

bool is_full(const AnyValue& optional) { return optional.tensor || optional.sequence; }

Results make_optional(const Call& call) { return call.any(0); }

Results has_element(const Call& call) {
  return full(call.builder, DType::boolean, {}, is_full(call.any(0)) ? 1 : 0);
}

Results get_element(const Call& call) {
  if (!is_full(call.any(0))) fail("the optional is empty");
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
