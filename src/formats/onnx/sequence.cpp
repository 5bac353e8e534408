#include "formats/onnx/sequence.h"

#include <algorithm>

#include "base/allowance.h"
#include "base/watch.h"
#include "formats/onnx/call.h"
#include "ops/loop.h"

namespace rabbet::onnx {
namespace {

const Body* graph_in(const SourceNode& node, std::string_view name) {
  const Attribute* attribute = find_attribute(node.attributes, name);
  return attribute ? attribute->graph.get() : nullptr;
}

std::optional<size_t> appended_in_branch(const Body* branch, NameSlot outer) {
  if (branch == nullptr) return {};
  const auto capture = std::ranges::find(branch->captures, outer, &Body::Capture::outer);
  if (capture == branch->captures.end()) return {};
  return appended_output(*branch, capture->inner);
}

// As `appended_output`, for one node.
std::optional<size_t> appended_by(const SourceNode& node, NameSlot slot) {
  if (node.built_in == nullptr) return {};
  if (node.type == "If") {
    const auto output = appended_in_branch(graph_in(node, "then_branch"), slot);
    if (output != appended_in_branch(graph_in(node, "else_branch"), slot)) return {};
    return output;
  }
  if (std::ranges::count(node.reads, slot) != 1) return {};
  const size_t input = std::ranges::find(node.inputs, slot) - node.inputs.begin();
  if (node.type == "Identity") return 0;
  if (node.type == "SequenceInsert" && input == 0 && node.reads.size() == 2) return 0;
  // A Loop's state comes after two inputs, and its body gives it after the condition.
  const Body* body = node.type == "Loop" ? graph_in(node, "body") : nullptr;
  if (body == nullptr || input < 2 || input >= std::min(node.inputs.size(), body->inputs.size()) ||
      appended_output(*body, body->inputs[input]) != input - 1)
    return {};
  return input - 2;
}

}  // namespace

Sequence Sequence::of(const Values& elements) {
  Sequence sequence;
  for (const Value element : elements) sequence.parts.push_back({element});
  return sequence;
}

Values Sequence::elements() const {
  Values all;
  for (const auto& [tensor, is_stack] : parts) {
    if (!is_stack) {
      all.push_back(tensor);
      continue;
    }
    spend_nodes(tensor.dim(0));
    for (int64_t i = 0; i < tensor.dim(0); ++i) all.push_back(pick(tensor, 0, i));
  }
  return all;
}

Values Sequence::stacks() const {
  spend_nodes(std::ssize(parts));
  Values all;
  for (const auto& [tensor, is_stack] : parts)
    all.push_back(is_stack ? tensor : unsqueeze(tensor, 0));
  return fewest_stacks(all);
}

std::optional<size_t> appended_output(const Body& body, NameSlot slot) {
  check_watch();
  for (int64_t position = 0; position < std::ssize(body.nodes); ++position) {
    const SourceNode& node = body.nodes[position];
    if (std::ranges::count(node.reads, slot) == 0) continue;
    if (body.last_read[slot] != position) return {};
    const std::optional<size_t> output = appended_by(node, slot);
    if (!output || *output >= node.outputs.size() || node.outputs[*output] == kNoSlot) return {};
    slot = node.outputs[*output];
  }
  if (std::ranges::count(body.outputs, slot) != 1) return {};
  return std::ranges::find(body.outputs, slot) - body.outputs.begin();
}

}  // namespace rabbet::onnx
