// Sequences and optionals, which exist only while lowering. A full optional is its element.
#include <algorithm>

#include "base/allowance.h"
#include "formats/onnx/ops/shared.h"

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

Results construct(const Call& call) { return Item::sequence_of(call.tensors()); }
Results at(const Call& call) { return call.sequence(0)[position_in(call, 1)]; }
Results length(const Call& call) {
  return integer_scalar(call.builder, std::ssize(call.sequence(0)));
}

Results insert(const Call& call) {
  Values elements = call.sequence(0);
  elements.insert(elements.begin() + position_in(call, 2, 1), call[1]);
  return Item::sequence_of(std::move(elements));
}

Results erase(const Call& call) {
  Values elements = call.sequence(0);
  elements.erase(elements.begin() + position_in(call, 1));
  return Item::sequence_of(std::move(elements));
}

Results join(const Call& call) {
  const int64_t axis = call.integer("axis");
  spend_nodes(std::ssize(call.sequence(0)));
  return call.flag("new_axis") ? stack(call.sequence(0), axis) : concat(call.sequence(0), axis);
}

Results split(const Call& call) {
  const Value x = call[0], given = call.optional(1);
  const int64_t axis = call.integer("axis", 0);
  if (given && given.rank() > 0)
    return Item::sequence_of(split_into(x, axis, need_integers(given)));
  const int64_t extent = given ? positive(call.need_integer(1), "split") : 1;
  spend_nodes(x.dim(axis) / extent);
  Values parts;
  for (int64_t start = 0; start < x.dim(axis); start += extent) {
    const Value part = slice(x, axis, start, std::min(extent, x.dim(axis) - start));
    parts.push_back(given || call.flag("keepdims", true) ? part : squeeze(part, axis));
  }
  return Item::sequence_of(std::move(parts));
}

Results map_each(const Call& call) {
  const Body& body = call.graph("body");
  const size_t size = call.sequence(0).size();
  spend_nodes(std::ssize(call.sequence(0)));
  foresee_nodes(std::ssize(call.sequence(0)), std::ssize(body.nodes));
  std::vector<Values> outputs(body.outputs.size());
  for (size_t index = 0; index < size; ++index) {
    std::vector<Item> inputs;
    for (size_t i = 0; i < call.size(); ++i) {
      if (call.item(i).sequence) expect_size(call.sequence(i).size(), size, "each sequence");
      inputs.emplace_back(call.item(i).sequence ? call.sequence(i)[index] : call[i]);
    }
    const std::vector<Item> results = call.inline_graph(body, inputs);
    call.keep(results);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(results[i].tensor);
  }
  std::vector<Item> results(outputs.size());
  std::transform(outputs.begin(), outputs.end(), results.begin(), Item::sequence_of);
  return results;
}

bool is_full(const Item& optional) { return optional.tensor || optional.sequence; }

Results wrap(const Call& call) { return call.item(0); }

Results has_element(const Call& call) {
  return full(call.builder, DType::boolean, {}, is_full(call.item(0)) ? 1 : 0);
}

Results get_element(const Call& call) {
  if (!is_full(call.item(0))) fail("the optional is empty");
  return call.item(0);
}

constexpr Operator kSequencesTable[] = {
    {"ConcatFromSequence", join, 1, "axis new_axis"},
    {"Optional", wrap, 1, "type"},
    {"OptionalGetElement", get_element, 1},
    {"OptionalHasElement", has_element, 1},
    {"SequenceAt", at, 2},
    {"SequenceConstruct", construct, kVariadic},
    {"SequenceEmpty", construct, 0, "dtype"},
    {"SequenceErase", erase, 2},
    {"SequenceInsert", insert, 3},
    {"SequenceLength", length, 1},
    {"SequenceMap", map_each, kVariadic, "body"},
    {"SplitToSequence", split, 2, "axis keepdims"},
};

}  // namespace

const Family kSequences = kSequencesTable;

}  // namespace rabbet::onnx
