#include "ir/graph.h"

#include <algorithm>

#include "base/error.h"
#include "ir/evaluate.h"

namespace rabbet {

Tensor Derived::made(const Type& type, std::span<const int64_t> values) const {
  if (make) return make(type, values);
  const Tensor tensor(type.dtype, type.shape);
  for (int64_t i = 0; i < tensor.size(); ++i) set_element(tensor, i, {.whole = values[i]});
  return tensor;
}

ValueInfo value_of_form(Form form) {
  for (Extent& extent : form.shape) extent = extent.settled();
  ValueInfo value{.type = share(form.present()), .varies = form.shape.varies()};
  value.form = std::make_shared<const Form>(std::move(form));
  return value;
}

const Type& Graph::pinned(ValueId id) const {
  for (const Extent extent : extents(id)) static_cast<void>(static_cast<int64_t>(extent));
  return *values[id].type;
}

Extent Graph::dim(ValueId id, int64_t axis) const {
  if (axis < 0) axis += rank(id);
  return values[id].varies ? extents(id)[axis] : Extent(values[id].type->shape[axis]);
}

Extent Graph::size(ValueId id) const {
  return values[id].varies ? form(id).size() : Extent(values[id].type->size());
}

Graph extract(const Graph& graph, std::span<const ValueId> inputs,
              std::span<const ValueId> outputs) {
  Graph part;
  std::vector<ValueId> moved(graph.values.size(), -1);
  const auto define = [&](ValueId id, int32_t producer, Constant constant = {}) {
    const ValueInfo& old = graph.values[id];
    part.values.push_back({old.type, producer, std::move(constant), old.form, old.varies});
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

Graph at_present(Graph graph) {
  for (ValueInfo& value : graph.values) {
    value.form = std::make_shared<const Form>(*value.type);
    value.varies = false;
  }
  for (Node& node : graph.nodes) {
    for_each_extent(node.op, [](Extent& extent) { extent = extent.present(); });
    if (Window* window = window_of(node.op)) window->same = Window::Same::no;
  }
  return graph;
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
      result +=
          fmt::format(" {}{}:{}", graph.constant(id) ? '#' : '%', id, text(*graph.values[id].type));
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
