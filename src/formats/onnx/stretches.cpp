#include "formats/onnx/stretches.h"

#include <set>

#include "formats/onnx/lower.h"

namespace rabbet::onnx {
namespace {

// True if the node, or one that it inlines, is of such a type. Functions are taken to have none.
bool has_type(const SourceNode& node, bool (*matches)(std::string_view)) {
  const auto inside = [&](const Attribute& attribute) {
    return attribute.graph && std::ranges::any_of(attribute.graph->nodes, [&](const auto& inner) {
             return has_type(inner, matches);
           });
  };
  return matches(node.type) || std::ranges::any_of(node.attributes, inside);
}

bool selects(std::string_view type) {
  return type == "NonZero" || type == "NonMaxSuppression" || type == "Compress" ||
         type.ends_with("Unique");
}

// A sequence, an optional or maps.
bool makes_container(std::string_view type) {
  return type == "SplitToSequence" || type == "Optional" || type == "OptionalGetElement" ||
         type == "ai.onnx.ml.ZipMap" ||
         (type.starts_with("Sequence") && type != "SequenceAt" && type != "SequenceLength");
}

bool has_graph(const SourceNode& node) {
  return node.function || std::ranges::any_of(node.attributes, [](const Attribute& attribute) {
           return attribute.graph != nullptr;
         });
}

// Given constants, it is only another constant, or a weight's Dequantize.
bool can_repeat(const SourceNode& node) {
  const std::string_view type = node.type;
  return node.built_in != nullptr && !has_graph(node) && !selects(type) &&
         !type.starts_with("Random") && type != "Bernoulli" && type != "Multinomial" &&
         type != "Dropout";
}

class BodyStretch : public Stretch {
 public:
  explicit BodyStretch(std::shared_ptr<const Body> body) : body_(std::move(body)) {}

  std::vector<Value> lower(Builder& builder, std::span<const Value> operands) const override {
    const Watcher unwatched;
    return Walk(builder, *body_, unwatched).run_some(nodes, read, operands, written);
  }

  std::vector<int32_t> nodes;
  std::vector<NameSlot> read, written;

 private:
  std::shared_ptr<const Body> body_;
};

// What is known of a name before any lowering.
struct NameFacts {
  int32_t writer = -1;   // A position among the nodes.
  bool is_data = false;  // Otherwise each stretch that reads it works it out for itself.
  bool may_contain = false;
};

std::vector<NameFacts> survey_names(const Body& body) {
  std::vector<NameFacts> facts(body.names.size());
  for (const NameSlot slot : body.inputs) facts[slot].is_data = true;
  for (int32_t position = 0; position < std::ssize(body.nodes); ++position) {
    const SourceNode& node = body.nodes[position];
    NameFacts made{position, !can_repeat(node), node.function || has_type(node, makes_container)};
    for (const NameSlot slot : node.reads) {
      made.is_data |= facts[slot].is_data;
      made.may_contain |= facts[slot].may_contain && (node.type == "Identity" || has_graph(node));
    }
    for (const NameSlot slot : node.outputs) {
      if (slot != kNoSlot) facts[slot] = made;
    }
  }
  return facts;
}

// The first node of each stretch. Only tensors can pass from one to the next.
std::vector<int32_t> find_starts(const Body& body, std::span<const NameFacts> facts) {
  std::vector<int32_t> starts{0};
  int32_t blocked_until = -1;
  bool has_selected = false;
  for (int32_t position = 0; position < std::ssize(body.nodes); ++position) {
    const SourceNode& node = body.nodes[position];
    if (has_type(node, selects) && std::exchange(has_selected, true) && position > blocked_until)
      starts.push_back(position);
    for (const NameSlot slot : node.outputs) {
      if (slot != kNoSlot && facts[slot].may_contain && facts[slot].is_data)
        blocked_until = std::max(blocked_until, body.last_read[slot]);
    }
  }
  return starts;
}

// The nodes in [first, end) and those before that they repeat, and the data that all these read.
void gather_nodes(const Body& body, std::span<const NameFacts> facts, int32_t first, int32_t end,
                  BodyStretch& stretch) {
  std::set<int32_t> nodes;
  std::set<NameSlot> read;
  std::vector<NameSlot> wanted = stretch.written;
  const auto add = [&](int32_t position) {
    const std::vector<NameSlot>& reads = body.nodes[position].reads;
    if (nodes.insert(position).second) wanted.insert(wanted.end(), reads.begin(), reads.end());
  };
  for (int32_t position = first; position < end; ++position) add(position);
  while (!wanted.empty()) {
    const NameSlot slot = wanted.back();
    wanted.pop_back();
    if (facts[slot].writer >= first) continue;
    if (facts[slot].is_data) {
      read.insert(slot);
    } else if (facts[slot].writer >= 0) {
      add(facts[slot].writer);
    }
  }
  stretch.nodes.assign(nodes.begin(), nodes.end());
  stretch.read.assign(read.begin(), read.end());
}

}  // namespace

Stretches cut_into_stretches(const std::shared_ptr<const Body>& body, const Dims& operands) {
  const std::vector<NameFacts> facts = survey_names(*body);
  const std::vector<int32_t> starts = find_starts(*body, facts);
  if (starts.size() == 1) return {};

  // Backward, so that each knows what later ones want of it.
  std::vector<int32_t> places(facts.size(), -1), last_readers(facts.size(), -1);
  for (size_t i = 0; i < operands.size(); ++i)
    places[body->inputs[i]] = static_cast<int32_t>(operands[i]);
  auto next_place = static_cast<int32_t>(operands.size());
  Stretches stretches(starts.size());
  auto end = static_cast<int32_t>(body->nodes.size());
  for (auto i = static_cast<int32_t>(starts.size()); i-- > 0; end = starts[i]) {
    const auto stretch = std::make_shared<BodyStretch>(body);
    if (i + 1 == std::ssize(starts)) stretch->written = body->outputs;
    for (const SourceNode& node : std::span(body->nodes).subspan(starts[i], end - starts[i])) {
      for (const NameSlot slot : node.outputs) {
        if (slot == kNoSlot || last_readers[slot] < 0) continue;
        stretch->written.push_back(slot);
        stretch->outputs.push_back(places[slot]);
        stretch->readers.push_back(last_readers[slot] - i);
      }
    }
    gather_nodes(*body, facts, starts[i], end, *stretch);
    for (const NameSlot slot : stretch->read) {
      if (places[slot] < 0) places[slot] = next_place++;
      last_readers[slot] = std::max(last_readers[slot], i);
      stretch->inputs.push_back(places[slot]);
    }
    stretches[i] = stretch;
  }
  return stretches;
}

}  // namespace rabbet::onnx
