#include "formats/onnx/inlined_size.h"

#include "base/allowance.h"
#include "base/error.h"
#include "formats/onnx/fields.h"

namespace rabbet::onnx {
namespace {

constexpr auto kDelimited = protozero::pbf_wire_type::length_delimited;

class NodeCounter {
 public:
  explicit NodeCounter(const Functions& functions) : functions_(functions) {}

  int64_t nodes_of(Bytes body, uint32_t field, int depth) {
    check_nesting(depth);
    int64_t nodes = 0;
    for (Message message(body); message.next(field, kDelimited);) {
      nodes = checked_add(nodes, 1 + nodes_under(message.bytes(), depth + 1));
      foresee_nodes(nodes);
    }
    return nodes;
  }

 private:
  int64_t nodes_under(Bytes node, int depth) {
    int64_t nodes = 0;
    for (Message message(node); message.next(node::kAttributes, kDelimited);) {
      const Bytes inner = single(message.bytes(), attribute::kGraph);
      if (!inner.empty()) nodes = checked_add(nodes, nodes_of(inner, graph::kNodes, depth));
    }
    const auto called = functions_.find({plain_domain(single(node, node::kDomain)),
                                         single(node, node::kType), single(node, node::kOverload)});
    if (called == functions_.end()) return nodes;
    const auto [entry, is_new] = known_.try_emplace(called->first, -1);
    if (is_new) entry->second = nodes_of(called->second, function::kNodes, depth);
    if (entry->second < 0) fail("function '{}' calls itself", single(node, node::kType));
    return checked_add(nodes, entry->second);
  }

  const Functions& functions_;
  std::map<FunctionKey, int64_t> known_;  // -1 while it is being counted.
};

}  // namespace

void check_inlined_size(Bytes graph, const Functions& functions) {
  if (!functions.empty()) NodeCounter(functions).nodes_of(graph, graph::kNodes, 1);
}

}  // namespace rabbet::onnx
