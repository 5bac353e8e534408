#include "formats/onnx/ops/sliced_captures.h"

#include <algorithm>

#include "formats/onnx/ops/movement.h"

namespace rabbet::onnx {
namespace {

// These are cheap, and give the same when both the bounds and the rest compute them.
constexpr std::string_view kIndexArithmetic[] = {
    "Add", "Cast", "Concat", "Div",     "Gather", "Identity", "Max", "Min",
    "Mod", "Mul",  "Neg",    "Reshape", "Shape",  "Squeeze",  "Sub", "Unsqueeze"};

// What it takes to compute some names, if the nodes that are `given` need not run.
struct Demand {
  Demand(const Body& body, std::span<const NameSlot> wanted, const Dims& given = {})
      : names(body.names.size()), skipped(body.nodes.size(), true) {
    for (const NameSlot slot : wanted) names[slot] = true;
    for (int64_t position = std::ssize(body.nodes); position-- > 0;) {
      const SourceNode& node = body.nodes[position];
      if (std::ranges::binary_search(given, position)) continue;
      for (const NameSlot slot : node.outputs) {
        if (slot != kNoSlot && names[slot]) skipped[position] = false;
      }
      if (skipped[position]) continue;
      for (const NameSlot slot : node.reads) names[slot] = true;
    }
  }

  std::vector<bool> names, skipped;
};

std::vector<bool> skipped_before(const Body& body, const Dims& nodes) {
  std::vector<NameSlot> wanted;
  for (const int64_t position : nodes) {
    for (const NameSlot slot : body.nodes[position].reads) wanted.push_back(slot);
  }
  return Demand(body, wanted).skipped;
}

// `sources` has each name's position among the captures that are data, or -1.
Dims candidate_slices(const Body& body, const Dims& sources) {
  const Demand all(body, body.outputs);
  std::vector<bool> is_simple(body.names.size(), true);
  Dims found;
  for (int64_t position = 0; position < std::ssize(body.nodes); ++position) {
    const SourceNode& node = body.nodes[position];
    const bool reads_simple =
        node.built_in != nullptr &&
        std::ranges::all_of(node.reads, [&](auto at) { return is_simple[at]; });
    if (reads_simple && node.type == "Slice" && !all.skipped[position] &&
        node.outputs.size() == 1 && !node.inputs.empty() && node.inputs[0] != kNoSlot &&
        sources[node.inputs[0]] >= 0)
      found.push_back(position);
    if (reads_simple && std::ranges::count(kIndexArithmetic, node.type) > 0) continue;
    for (const NameSlot slot : node.outputs) {
      if (slot != kNoSlot) is_simple[slot] = false;
    }
  }
  return found;
}

std::optional<AxisRange> only_range(Walk& walk, int64_t position) {
  const SourceNode& node = walk.body.nodes[position];
  for (const NameSlot slot : node.reads) walk.read(slot);
  const auto ranges = ranges_by_data(Call(walk, node));
  if (!ranges || ranges->size() != 1 || ranges->front().step != 1) return {};
  return ranges->front();
}

}  // namespace

Values SlicedCaptures::lower_bounds(Walk& walk, const StepOperands& given) const {
  walk.skipped = skipped_by_bounds;
  walk.run(given.inputs, given.captures);
  Values bounds;
  for (const int64_t position : nodes) {
    const AxisRange range = only_range(walk, position).value();
    bounds.insert(bounds.end(), {range.first, range.extent});
  }
  return bounds;
}

std::vector<AnyValue> SlicedCaptures::lower_rest(Walk& walk, const StepOperands& given,
                                                 const Values& slices) const {
  walk.skipped = skipped_by_rest;
  for (size_t i = 0; i < nodes.size(); ++i)
    walk.items[walk.body.nodes[nodes[i]].outputs[0]] = slices[i];
  return walk.run(given.inputs, given.captures);
}

SlicedCaptures find_sliced_captures(Builder& aside, const Body& body, const StepOperands& given) {
  const std::vector<AnyValue>& captures = given.captures;
  Dims sources(body.names.size(), -1);
  for (int64_t i = 0; i < std::ssize(captures); ++i) {
    if (captures[i].tensor && !captures[i].tensor.constant()) sources[body.captures[i].inner] = i;
  }
  const Dims candidates = candidate_slices(body, sources);
  if (candidates.empty()) return {};
  const Watcher unwatched;
  Walk walk(aside, body, unwatched);
  walk.skipped = skipped_before(body, candidates);
  walk.run(given.inputs, given.captures);

  SlicedCaptures found;
  for (const int64_t position : candidates) {
    const std::optional<AxisRange> range = only_range(walk, position);
    if (!range) continue;
    const int64_t source = sources[body.nodes[position].inputs[0]];
    found.nodes.push_back(position);
    found.windows.push_back(
        {static_cast<size_t>(source), normal_axis(range->axis, captures[source].tensor.rank())});
  }
  if (found.nodes.empty()) return {};
  const Demand rest(body, body.outputs, found.nodes);
  for (size_t i = 0; i < captures.size(); ++i) {
    if (!rest.names[body.captures[i].inner]) found.unread.push_back(i);
  }
  found.skipped_by_bounds = skipped_before(body, found.nodes);
  found.skipped_by_rest = rest.skipped;
  return found;
}

}  // namespace rabbet::onnx
