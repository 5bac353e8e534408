#include "compile/subgraphs.h"

#include <algorithm>
#include <climits>
#include <set>

namespace rabbet {
namespace {

// Visits each of `roots` once, and the operands of those for which `visit` gives true.
void walk_back(const Graph& graph, std::span<const ValueId> roots,
               const std::function<bool(ValueId)>& visit) {
  std::vector<bool> seen(graph.values.size());
  std::vector<ValueId> stack(roots.begin(), roots.end());
  while (!stack.empty()) {
    const ValueId id = stack.back();
    stack.pop_back();
    if (seen[id]) continue;
    seen[id] = true;
    const Node* node = graph.producer(id);
    if (visit(id) && node) stack.insert(stack.end(), node->inputs.begin(), node->inputs.end());
  }
}

constexpr int kAnywhere = -1;

// The earliest subgraph for each value, if even subgraphs are on the side `first`. Values that
// depend on constants alone are made wherever they are read.
std::vector<int> levels_from(const Graph& graph, std::span<const Side> sides, Side first) {
  std::vector<int> levels(graph.values.size(), kAnywhere);
  for (const ValueId id : graph.inputs) levels[id] = 0;
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    const Node& node = graph.nodes[n];
    int level = kAnywhere;
    for (const ValueId id : node.inputs) level = std::max(level, levels[id]);
    if (level == kAnywhere && sides[n] != Side::rejected && !node.as<HostCall>()) continue;
    level = std::max(level, 0);
    if (sides[n] != Side::either && (sides[n] == first) != (level % 2 == 0)) ++level;
    for (const ValueId id : node.outputs) levels[id] = level;
  }
  return levels;
}

// A move of nothing but inputs joins its first reader, rather than cross to another side and back.
void defer_moves(const Graph& graph, std::span<const Side> sides, std::vector<int>& levels) {
  std::vector<bool> loose(graph.nodes.size());
  const auto is_given = [&](ValueId id) {
    return !graph.producer(id) || loose[graph.values[id].producer];
  };
  for (size_t n = 0; n < loose.size(); ++n) {
    const ValueIds& inputs = graph.nodes[n].inputs;
    loose[n] = sides[n] == Side::either && std::all_of(inputs.begin(), inputs.end(), is_given);
  }
  std::vector<int> first_read(levels.size(), INT_MAX);
  for (size_t n = loose.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    int& level = levels[node.outputs[0]];
    if (level == kAnywhere) continue;
    const int wanted = first_read[node.outputs[0]];
    if (loose[n] && node.outputs.size() == 1 && wanted != INT_MAX) level = wanted;
    for (const ValueId id : node.inputs) first_read[id] = std::min(first_read[id], level);
  }
}

int last_of(const std::vector<int>& levels) {
  return std::max(0, *std::max_element(levels.begin(), levels.end()));
}

}  // namespace

Subgraph cut(const Graph& graph, const Slots& known, std::span<const ValueId> values) {
  std::vector<ValueId> inputs;
  walk_back(graph, values, [&](ValueId id) {
    if (known.contains(id)) inputs.push_back(id);
    return !known.contains(id);
  });
  std::sort(inputs.begin(), inputs.end());
  Subgraph subgraph{extract(graph, inputs, values)};
  for (const ValueId id : inputs) subgraph.inputs.push_back(known.at(id));
  return subgraph;
}

std::vector<ValueId> derived_sources(const Graph& graph, const Slots& known,
                                     std::span<const ValueId> values) {
  std::vector<ValueId> sources;
  walk_back(graph, values, [&](ValueId id) {
    if (known.contains(id)) return false;
    if (graph.values[id].derived && !graph.producer(id)) sources.push_back(id);
    return true;
  });
  return sources;
}

std::vector<ValueId> worth_keeping(const Graph& graph, const Slots& known,
                                   std::span<const ValueId> asked, std::span<const ValueId> live) {
  std::set<ValueId> kept;
  const auto keep = [&](const Node& node) {
    kept.insert(node.outputs.begin(), node.outputs.end());
  };
  const auto is_pending = [&](ValueId id) { return !known.contains(id) && graph.producer(id); };

  std::vector<bool> runs(graph.nodes.size());
  walk_back(graph, asked, [&](ValueId id) {
    if (!is_pending(id)) return false;
    runs[graph.values[id].producer] = true;
    // Host code may be random, so it must never run twice.
    if (graph.producer(id)->as<HostCall>()) keep(*graph.producer(id));
    return true;
  });
  // A view costs nothing to make again, and later views of it read its operand.
  walk_back(graph, live, [&](ValueId id) {
    if (!is_pending(id)) return false;
    const Node& node = *graph.producer(id);
    if (!runs[graph.values[id].producer] || is_view(node) || node.as<Dequantize>()) return true;
    keep(node);
    return false;
  });
  for (const ValueId id : asked) {
    if (is_pending(id)) keep(*graph.producer(id));
  }
  return {kept.begin(), kept.end()};
}

std::vector<bool> varying_nodes(const Graph& graph) {
  std::vector<bool> varying(graph.nodes.size());
  const auto varies = [&](ValueId id) {
    return graph.producer(id) ? varying[graph.values[id].producer] : !graph.constant(id);
  };
  for (size_t n = 0; n < varying.size(); ++n) {
    const Node& node = graph.nodes[n];
    varying[n] = node.as<HostCall>() || std::any_of(node.inputs.begin(), node.inputs.end(), varies);
  }
  return varying;
}

std::vector<std::pair<Side, Subgraph>> split(const Subgraph& whole, std::span<const Side> sides,
                                             Outline& outline, Side on_device) {
  const Graph& graph = whole.graph;
  std::array order{Side::accepted, Side::rejected};
  std::vector<int> levels = levels_from(graph, sides, order[0]);
  if (auto other = levels_from(graph, sides, order[1]); last_of(other) < last_of(levels)) {
    levels = std::move(other);
    std::swap(order[0], order[1]);
  }
  defer_moves(graph, sides, levels);

  std::vector<std::vector<ValueId>> values(last_of(levels) + 1);
  std::vector<std::vector<Slot>> slots(values.size());
  const auto place = [&](ValueId id, Slot slot) {
    values[std::max(levels[id], 0)].push_back(id);
    slots[std::max(levels[id], 0)].push_back(slot);
    return slot;
  };
  Slots shared, resident;
  for (size_t i = 0; i < graph.inputs.size(); ++i) shared.emplace(graph.inputs[i], whole.inputs[i]);
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    shared.emplace(graph.outputs[i], place(graph.outputs[i], whole.outputs[i]));
  }
  for (const Node& node : graph.nodes) {
    const int level = levels[node.outputs[0]];
    for (const ValueId id : node.inputs) {
      if (!graph.producer(id) || levels[id] == kAnywhere || levels[id] >= level) continue;
      const bool stays = (level - levels[id]) % 2 == 0 && order[level % 2] == on_device;
      Slots& homes = stays ? resident : shared;
      if (!homes.contains(id)) homes.emplace(id, place(id, outline.add_slot(graph.form(id))));
    }
  }

  std::array<Slots, 2> known;  // To the subgraphs of even and of odd levels.
  for (const ValueId id : graph.inputs) known[0][id] = known[1][id] = shared[id];
  std::vector<std::pair<Side, Subgraph>> subgraphs;
  for (size_t level = 0; level < values.size(); ++level) {
    if (values[level].empty()) continue;
    subgraphs.emplace_back(order[level % 2], cut(graph, known[level % 2], values[level]));
    subgraphs.back().second.outputs = slots[level];
    for (const ValueId id : values[level]) {
      if (levels[id] == kAnywhere) continue;
      if (shared.contains(id)) known[0][id] = known[1][id] = shared[id];
      if (resident.contains(id)) known[level % 2][id] = resident[id];
    }
  }
  return subgraphs;
}

}  // namespace rabbet
