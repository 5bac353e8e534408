#include "ir/graph.h"

#include <algorithm>

#include "base/error.h"

namespace rabbet {

Graph extract(const Graph& graph, std::span<const ValueId> inputs,
              std::span<const ValueId> outputs) {
  Graph part;
  std::vector<ValueId> moved(graph.values.size(), -1);
  const auto define = [&](ValueId id, int32_t producer, Constant constant = {}) {
    part.values.push_back({graph.values[id].type, producer, std::move(constant)});
    return static_cast<ValueId>(part.values.size() - 1);
  };
  for (const ValueId id : inputs) part.inputs.push_back(moved[id] = define(id, -1));

  // Only nodes in [first, end) are needed, so a small part of a large graph costs little.
  std::vector<bool> needed(graph.nodes.size());
  size_t first = needed.size(), end = 0, count = 0;
  const auto need = [&](ValueId id) {
    if (moved[id] >= 0 || graph.producer(id) == nullptr) return;
    const size_t n = graph.values[id].producer;
    needed[n] = true;
    first = std::min(first, n);
    end = std::max(end, n + 1);
  };
  for (const ValueId id : outputs) need(id);
  for (size_t n = end; n-- > first;) {
    if (!needed[n]) continue;
    std::for_each(graph.nodes[n].inputs.begin(), graph.nodes[n].inputs.end(), need);
    ++count;
  }

  const auto find = [&](ValueId id) {
    if (moved[id] < 0 && !graph.constant(id))
      fail("value {} depends on an input that is not given", id);
    return moved[id] < 0 ? moved[id] = define(id, -1, graph.constant(id)) : moved[id];
  };
  part.nodes.reserve(count);
  for (size_t n = first; n < end; ++n) {
    if (!needed[n]) continue;
    Node& node = part.nodes.emplace_back(graph.nodes[n]);
    for (ValueId& id : node.inputs) id = find(id);
    for (ValueId& id : node.outputs) {
      const ValueId fresh = define(id, static_cast<int32_t>(part.nodes.size() - 1));
      if (moved[id] < 0) moved[id] = fresh;
      id = fresh;
    }
  }
  for (const ValueId id : outputs) part.outputs.push_back(find(id));
  return part;
}

std::vector<int32_t> count_uses(const Graph& graph) {
  std::vector<int32_t> uses(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) ++uses[id];
  }
  for (const ValueId id : graph.outputs) ++uses[id];
  return uses;
}

void merge(Names& names, const Names& more) {
  // Any number of duplicates may become one node, and each would search all the names before it.
  constexpr size_t kMostNames = 1024;
  for (const std::string_view name : more) {
    if (names.size() >= kMostNames) return;
    if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
  }
}

std::string text(const Graph& graph) {
  std::string result;
  const auto list = [&](const ValueIds& ids) {
    for (const ValueId id : ids) {
      result += fmt::format(" {}{}:{}", graph.constant(id) ? '#' : '%', id, text(graph.type(id)));
    }
  };
  for (const Node& node : graph.nodes) {
    result += name_of(node.op);
    if (const auto* map = node.as<Map>()) {
      for (const Instruction& i : map->program.code) {
        if (info(i.opcode).arity > 0) result += fmt::format(".{}", info(i.opcode).name);
      }
    }
    list(node.inputs);
    result += " ->";
    list(node.outputs);
    result += '\n';
  }
  result += "return";
  list(graph.outputs);
  return result + '\n';
}

}  // namespace rabbet
