#include "formats/onnx/node_order.h"

#include <algorithm>

#include "base/error.h"

namespace rabbet::onnx {
namespace {

// The format asks for sorted nodes, but graph editors do not always give them.
std::vector<int32_t> running_order(const Body& body) {
  const auto size = static_cast<int32_t>(body.nodes.size());
  std::vector<int32_t> producers(body.names.size(), -1), order;
  for (int32_t i = 0; i < size; ++i) {
    for (const NameSlot slot : body.nodes[i].outputs) {
      if (slot != kNoSlot) producers[slot] = i;
    }
  }
  enum class Mark : uint8_t { unseen, open, done };
  std::vector marks(size, Mark::unseen);
  std::vector<std::pair<int32_t, size_t>> path;  // A node, and how many reads have been followed.
  const auto enter = [&](int32_t node) {
    if (node < 0 || marks[node] == Mark::done) return;
    if (marks[node] == Mark::open) fail("node '{}' depends on itself", body.nodes[node].name);
    marks[node] = Mark::open;
    path.emplace_back(node, 0);
  };
  for (int32_t root = 0; root < size; ++root) {
    for (enter(root); !path.empty();) {
      auto& [node, followed] = path.back();
      if (followed < body.nodes[node].reads.size()) {
        enter(producers[body.nodes[node].reads[followed++]]);
        continue;
      }
      marks[node] = Mark::done;
      order.push_back(node);
      path.pop_back();
    }
  }
  return order;
}

}  // namespace

void put_in_order(Body& body) {
  const std::vector<int32_t> order = running_order(body);
  if (!std::is_sorted(order.begin(), order.end())) {
    std::vector<SourceNode> sorted;
    sorted.reserve(order.size());
    for (const int32_t position : order) sorted.push_back(std::move(body.nodes[position]));
    body.nodes = std::move(sorted);
  }
  body.last_read.assign(body.names.size(), -1);
  int32_t position = 0;
  for (const SourceNode& node : body.nodes) {
    for (const NameSlot slot : node.reads) body.last_read[slot] = position;
    ++position;
  }
  for (const NameSlot slot : body.outputs) body.last_read[slot] = position;
}

}  // namespace rabbet::onnx
