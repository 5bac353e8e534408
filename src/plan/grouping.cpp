// Joins Maps to kernels, as epilogues and prologues.
#include <algorithm>
#include <tuple>

#include "plan/phases.h"

namespace rabbet {
namespace {

// Stage i starts as node i. Every kernel keeps a turn that is later than those of all the kernels
// that it depends on, so fusing cannot close a cycle.
class Grouping {
 public:
  Grouping(Graph& graph, const Target& target)
      : graph_(graph),
        target_(target),
        uses_(count_uses(graph)),
        writers_(graph.values.size(), -1),
        turns_(graph.nodes.size(), -1),
        absorbed_(graph.nodes.size()) {
    stages_.reserve(graph.nodes.size());
    for (Node& node : graph.nodes) stages_.push_back({.anchor = std::move(node)});
    graph.nodes = std::vector<Node>();  // The plan would keep their memory.
    for (ValueInfo& value : graph.values) value.producer = -1;
  }

  Stages unfused() { return std::move(stages_); }

  Stages fused() {
    const auto count = static_cast<int32_t>(stages_.size());
    for (int32_t i = 0; i < count; ++i) {
      const Node& node = stages_[i].anchor;
      if (node.as<Map>() && join_as_epilogue(i)) continue;
      if (is_move(stages_[i])) {
        for (const ValueId value : node.inputs) turns_[i] = std::max(turns_[i], turn_of(value));
      } else {
        turns_[i] = i;
      }
      for (const ValueId value : node.outputs) writers_[value] = i;
    }
    std::vector<std::tuple<int32_t, bool, int32_t>> order;
    for (int32_t i = count; i-- > 0;) {
      if (absorbed_[i]) continue;
      take_prologue(stages_[i]);
      order.emplace_back(turns_[i], is_move(stages_[i]), i);
    }
    std::sort(order.begin(), order.end());
    Stages sorted;
    sorted.reserve(order.size());
    for (const auto& entry : order) sorted.push_back(std::move(stages_[std::get<2>(entry)]));
    return sorted;
  }

 private:
  int32_t turn_of(ValueId value) const {
    return writers_[value] < 0 ? -1 : turns_[writers_[value]];
  }

  // The latest kernel goes first: the Map's other operands are most likely ready for it.
  bool join_as_epilogue(int32_t i) {
    const Node& map = stages_[i].anchor;
    SmallVector<int32_t> hosts;
    for (const ValueId value : map.inputs) {
      const int32_t host = writers_[value];
      if (host >= 0 && !stages_[host].anchor.as<Map>() && can_extend(stages_[host]) &&
          graph_.extents(value) == graph_.extents(map.outputs[0])) {
        hosts.push_back(host);
      }
    }
    std::sort(hosts.begin(), hosts.end(), [&](int a, int b) { return turns_[a] > turns_[b]; });
    return std::any_of(hosts.begin(), hosts.end(), [&](int32_t host) { return join(host, i); });
  }

  // The Map runs at the kernel's turn if its operands are ready by then. Otherwise the kernel waits
  // for the Map's turn, if nothing else reads it.
  bool join(int32_t host, int32_t i) {
    const Node& map = stages_[i].anchor;
    const ValueIds& results = tail_of(stages_[host]).outputs;
    ValueIds dropped;
    for (const ValueId value : results) {
      if (uses_[value] == std::count(map.inputs.begin(), map.inputs.end(), value)) {
        dropped.push_back(value);
      }
    }
    const bool ready = std::all_of(map.inputs.begin(), map.inputs.end(), [&](ValueId value) {
      return writers_[value] == host || turn_of(value) < turns_[host];
    });
    if (!ready && dropped.size() < results.size()) return false;
    Stage stage = extended(graph_, stages_[host], map, dropped);
    if (!target_.supports(graph_, stage)) return false;

    stages_[host] = std::move(stage);
    if (!ready) turns_[host] = i;
    for (const ValueId value : map.inputs) uses_[value] -= writers_[value] == host;
    for (const ValueId value : map.outputs) writers_[value] = host;
    absorbed_[i] = true;
    return true;
  }

  void take_prologue(Stage& stage) {
    if (is_move(stage) || stage.anchor.as<Map>() || stage.anchor.inputs.empty()) return;
    const ValueId operand = stage.anchor.inputs[0];
    if (writers_[operand] < 0 || uses_[operand] != 1) return;
    const Stage& before = stages_[writers_[operand]];
    if (!before.anchor.as<Map>() || tail_of(before).outputs.size() != 1) return;
    stage.prologue = before.anchor;
    if (target_.supports(graph_, stage)) {
      absorbed_[writers_[operand]] = true;
    } else {
      stage.prologue.reset();
    }
  }

  Graph& graph_;
  const Target& target_;
  std::vector<int32_t> uses_, writers_;  // One a value.
  Stages stages_;
  std::vector<int32_t> turns_;  // A move has the turn of the last kernel that it waits for.
  std::vector<bool> absorbed_;
};

}  // namespace

Stages group(Graph& graph, const Target& target, bool fuse) {
  Grouping grouping(graph, target);
  return fuse ? grouping.fused() : grouping.unfused();
}

}  // namespace rabbet
