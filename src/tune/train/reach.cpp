#include "tune/train/reach.h"

#include <algorithm>

#include "base/error.h"
#include "ops/gradient/backward.h"
#include "tune/train/forward.h"
#include "tune/train/loss.h"

namespace rabbet::tune {
namespace {

// "node 'a' (ArgMax)"
std::string described_node(const Source& source, const Node& node) {
  for (const std::string_view name : node.names) {
    for (const OperatorUse& use : source.operators) {
      if (std::ranges::count(use.nodes, name) > 0)
        return fmt::format("node '{}' ({})", name, use.name);
    }
  }
  return std::string(name_of(node.op));
}

}  // namespace

void check_gradients(const Graph& graph, const Course& course) {
  // How a value leads to the loss.
  struct Ways {
    bool has_slopes = false;
    const Node* jump = nullptr;  // It lies on another way.
    const Node* host = nullptr;  // Its slope is missing from the gradient.
  };
  std::vector<Ways> ways(graph.values.size());
  ways[graph.outputs[kRowLosses]].has_slopes = true;
  for (size_t n = graph.nodes.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    for (const ValueId result : node.outputs) {
      const Ways after = ways[result];
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        Ways& before = ways[node.inputs[i]];
        const bool passes = has_slope(graph, node, i);
        if (after.jump != nullptr) before.jump = after.jump;
        if (after.host != nullptr && passes) before.host = after.host;
        if (!after.has_slopes) continue;
        before.has_slopes |= passes;
        if (!passes) before.jump = &node;
        if (passes && node.as<HostCall>()) before.host = &node;
      }
      // The node that makes the integers is the one to name.
      for (const ValueId id : node.inputs) {
        if (after.jump != nullptr && !is_float(graph.dtype(result)) && is_float(graph.dtype(id)))
          ways[id].jump = &node;
      }
    }
  }
  bool has_any = false;
  for (size_t i = 0; i < course.trained.size(); ++i) {
    const auto [has_slopes, jump, host] = ways[graph.inputs[Forward::kFirstWeight + i]];
    has_any |= has_slopes;
    const Node* stop = host != nullptr || has_slopes ? host : jump;
    if (stop == nullptr) continue;
    refuse("the weight '{}' lies behind {}, which has no gradient: leave it out of `train`",
           course.weight(i).name, described_node(*course.source, *stop));
  }
  if (has_any) return;
  fail(Error::Kind::argument,
       "the first output, '{}', depends on no weight that is trained, such as '{}'",
       course.source->outputs[0].name, course.weight(0).name);
}

}  // namespace rabbet::tune
