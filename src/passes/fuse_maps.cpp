// Each value gets a time: the latest anchor that it depends on, and then the number of barriers
// since (views, changes of shape, quantized values). Time never falls along an edge and rises over
// every node that is not a Map, so joining Maps of one time cannot make a cycle, and the Maps of an
// anchor's own time are its epilogue.
#include <algorithm>
#include <numeric>

#include "passes/catalog.h"

namespace rabbet {
namespace {

struct Time {
  int32_t anchor = -1, barriers = 0;
  auto operator<=>(const Time&) const = default;
};

bool is_anchor(const Node& node) { return !node.as<Map>() && !is_move(node); }

class Fuser {
 public:
  Fuser(const Graph& graph, const PassOptions& options)
      : graph_(graph),
        options_(options),
        rewriter_(graph),
        time_(graph.values.size()),
        parent_(graph.values.size()),
        decoding_(graph.values.size()),
        members_(graph.values.size()),
        slots_(graph.values.size(), -1),
        reads_(graph.values.size()) {
    std::iota(parent_.begin(), parent_.end(), 0);
  }

  Graph run() {
    for (const Node& node : graph_.nodes) join(node);
    sink_groups();
    for (const Node& node : graph_.nodes) {
      if (is_member(node)) members_[group(node.outputs[0])].push_back(&node);
    }
    for (const Node& node : graph_.nodes) {
      if (!decoding_[node.outputs[0]]) build(node.outputs[0]);
    }
    for (ValueId id : graph_.outputs) build(id);
    return rewriter_.finish();
  }

 private:
  using Nodes = std::span<const Node* const>;
  using BuildStack =
      SmallVector<std::pair<ValueId, bool>, 16>;  // With whether the operands are built.

  // Several Maps as one, over values of the old graph.
  struct Fused {
    Program program;
    ValueIds operands, results;
    Names names;
  };

  ValueId group(ValueId id) {
    while (parent_[id] != id) id = parent_[id] = parent_[parent_[id]];
    return id;
  }
  bool is_member(const Node& node) const { return node.as<Map>() && !decoding_[node.outputs[0]]; }
  bool same_shape(ValueId id, const Node& node) const {
    return graph_.extents(id) == graph_.extents(node.outputs[0]);
  }
  bool repeats_in(ValueId id, const Node& reader) const {
    // One that is broadcast only beside another that is not: there are loops for a pair of them.
    const auto is_whole = [&](ValueId x) { return decoding_[x] && same_shape(x, reader); };
    return decoding_[id] && reader.as<Map>() && std::ranges::any_of(reader.inputs, is_whole);
  }

  // The first few steps that turn a quantized value into a wider one are repeated by each reader,
  // so that memory holds the narrow value. Gives the step's number, or 0.
  uint8_t decoding_step(const Node& node) const {
    constexpr uint8_t kSteps = 4;  // A cast, a zero point, a scale, and one more.
    ValueId x = -1;
    for (ValueId id : node.inputs) {
      if (graph_.constant(id)) continue;
      if (x >= 0) return 0;
      x = id;
    }
    if (x < 0 || node.outputs.size() != 1 || !same_shape(x, node)) return 0;
    const DType from = graph_.dtype(x), to = graph_.dtype(node.outputs[0]);
    if (is_integer(from) && size_of(from) <= 2 && size_of(to) > size_of(from)) return 1;
    if (!decoding_[x] || decoding_[x] == kSteps) return 0;
    const auto& code = node.as<Map>()->program.code;
    const bool cheap = std::all_of(code.begin(), code.end(), [](const Instruction& instruction) {
      return is_trivial(instruction.opcode);
    });
    return cheap && size_of(to) >= size_of(from) ? decoding_[x] + 1 : 0;
  }

  void join(const Node& node) {
    const ValueId result = node.outputs[0];
    if (node.as<Map>()) decoding_[result] = decoding_step(node);
    // Only the first step of decoding is a barrier, so readers of any later step can be joined.
    const bool follows = is_member(node) || decoding_[result] > 1;
    auto fusable = [&](ValueId id) { return follows && same_shape(id, node); };

    Time time;
    for (ValueId id : node.inputs) {
      if (graph_.constant(id)) continue;
      time = std::max(time, Time{time_[id].anchor, time_[id].barriers + (fusable(id) ? 0 : 1)});
    }
    if (is_anchor(node)) time = {graph_.values[result].producer, 0};
    for (ValueId id : node.outputs) time_[id] = time;
    if (!is_member(node)) return;

    for (ValueId id : node.outputs) parent_[id] = result;
    for (ValueId id : node.inputs) {
      const Node* producer = graph_.producer(id);
      if (producer && fusable(id) && time_[id] == time &&
          (is_member(*producer) || is_anchor(*producer) || decoding_[id])) {
        parent_[group(result)] = group(id);
      }
    }
  }

  // A group that is no anchor's epilogue, and that only one later group reads, joins that one.
  void sink_groups() {
    constexpr ValueId kNone = -1, kMany = -2;
    std::vector<ValueId> reader(graph_.values.size(), kNone);
    for (ValueId id : graph_.outputs) reader[group(id)] = kMany;
    for (const Node& node : graph_.nodes) {
      for (ValueId id : node.inputs) {
        const ValueId from = group(id), to = group(node.outputs[0]);
        if (from == to) continue;
        const bool may = is_member(node) && same_shape(id, node) &&
                         (time_[id].barriers > 0 || time_[id].anchor < 0) && graph_.producer(id) &&
                         is_member(*graph_.producer(id));
        reader[from] = may && (reader[from] == kNone || reader[from] == to) ? to : kMany;
      }
    }
    for (size_t id = 0; id < reader.size(); ++id) {
      if (reader[id] >= 0) parent_[id] = reader[id];
    }
  }

  // Adds the node or group that makes `target`, after whatever that needs.
  void build(ValueId target) {
    BuildStack stack{{target, false}};
    while (!stack.empty()) {
      const auto [id, ready] = stack.back();
      stack.pop_back();
      const Node* node = graph_.producer(id);
      if (!node || rewriter_.has(id) || (is_member(*node) && members_[group(id)].empty())) continue;
      const Nodes nodes = is_member(*node) ? Nodes(members_[group(id)]) : Nodes(&node, 1);
      if (!ready) {
        stack.push_back({id, true});
        for (const Node* part : nodes) push_operands(*part, stack);
      } else if (node->as<Map>()) {
        add_maps(nodes);
        if (is_member(*node)) members_[group(id)].clear();
      } else {
        rewriter_.copy(*node);
      }
    }
  }

  void push_operands(const Node& node, BuildStack& stack) {
    for (ValueId id : node.inputs) {
      const Node* producer = graph_.producer(id);
      if (repeats_in(id, node)) {
        push_operands(*producer, stack);
      } else if (producer && !rewriter_.has(id) &&
                 !(is_member(*producer) && group(id) == group(node.outputs[0]))) {
        stack.push_back({id, false});
      }
    }
  }

  // Any cut of a group's nodes, which are in order, is valid.
  void add_maps(Nodes nodes) {
    // A kernel holds an address for each, and a GPU takes each as an argument.
    constexpr size_t kMostOperands = 8, kMostResults = 4;
    // Simplifying may merge nodes, but a group of over so many an instruction is cut untried.
    constexpr size_t kNodesOfInstruction = 2;
    if (nodes.size() <= kNodesOfInstruction * options_.max_instructions) {
      Fused fused = fuse(nodes);
      if (nodes.size() == 1 ||
          (fused.program.code.size() <= options_.max_instructions &&
           fused.operands.size() <= kMostOperands && fused.results.size() <= kMostResults)) {
        return add_fused(std::move(fused));
      }
    }
    add_maps(nodes.first(nodes.size() / 2));
    add_maps(nodes.subspan(nodes.size() / 2));
  }

  void add_fused(Fused fused) {
    ValueList operands;
    for (ValueId id : fused.operands) operands.push_back(rewriter_[id]);
    rewriter_.builder().names = std::move(fused.names);
    const auto results = rewriter_.builder().add(Map{std::move(fused.program)}, operands);
    for (size_t i = 0; i < results.size(); ++i) rewriter_.set(fused.results[i], results[i]);
  }

  Fused fuse(Nodes nodes) {
    Fused fused;
    for (const Node* node : nodes) {
      splice(*node, fused);
      for (ValueId id : node->inputs) ++reads_[id];
    }
    for (const Node* node : nodes) {
      for (ValueId id : node->outputs) {
        if (reads_[id] == rewriter_.uses(id) && reads_[id] > 0) continue;
        fused.results.push_back(id);
        fused.program.results.push_back(slots_[id]);
      }
    }
    for (ValueId id : touched_) {
      slots_[id] = -1;
      reads_[id] = 0;
    }
    touched_.clear();
    fused.program = simplify_program(fused.program);
    return fused;
  }

  void splice(const Node& node, Fused& fused) {
    SmallVector<int32_t> inputs;
    for (ValueId id : node.inputs) {
      if (slots_[id] < 0 && repeats_in(id, node)) splice(*graph_.producer(id), fused);
      if (slots_[id] < 0) hold(id, read(id, fused));
      inputs.push_back(slots_[id]);
    }
    const auto results = fused.program.splice(node.as<Map>()->program, inputs);
    for (size_t i = 0; i < results.size(); ++i) hold(node.outputs[i], results[i]);
    merge(fused.names, node.names);
  }

  int32_t read(ValueId id, Fused& fused) const {
    const DType dtype = graph_.dtype(id);
    if (graph_.constant(id) && graph_.size(id) == 1) {
      const Scalar value = load(dtype, graph_.constant(id).view().data);
      return fused.program.add({Opcode::literal, dtype, {}, value});
    }
    fused.operands.push_back(id);
    return fused.program.input(static_cast<int32_t>(fused.operands.size()) - 1, dtype);
  }

  void hold(ValueId id, int32_t slot) {
    slots_[id] = slot;
    touched_.push_back(id);
  }

  const Graph& graph_;
  const PassOptions& options_;
  Rewriter rewriter_;
  std::vector<Time> time_;
  std::vector<ValueId> parent_;  // Groups, as a disjoint-set forest.
  std::vector<uint8_t> decoding_;
  std::vector<SmallVector<const Node*, 2>> members_;  // By group; emptied once built.
  // While one program is spliced: each value's instruction, and how often the program reads it.
  std::vector<int32_t> slots_, reads_;
  std::vector<ValueId> touched_;
};

}  // namespace

Graph fuse_maps(const Graph& graph, const PassOptions& options) {
  return Fuser(graph, options).run();
}

}  // namespace rabbet
