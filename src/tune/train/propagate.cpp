#include "tune/train/propagate.h"

#include <utility>

#include "base/allowance.h"
#include "ops/arithmetic.h"
#include "ops/gradient/backward.h"
#include "tune/train/batch.h"

namespace rabbet::tune {
namespace {

// A copy of one section, for one part of the batch.
class SectionCopy {
 public:
  // A value from outside the section that varies, and what stands for it.
  struct Entry {
    ValueId id;
    bool is_cut;
    Value value;
  };

  SectionCopy(Forward& forward, const Flow& flow, const Section& section, int64_t part,
              std::span<const Value> outside)
      : flow_(flow), graph_(flow.graph), section_(section), part_(part), outside_(outside) {
    Builder& builder = outside[graph_.inputs[0]].builder();
    spend_nodes(static_cast<int64_t>(section.end - section.first));
    for (size_t n = section.first; n < section.end; ++n) {
      const Node& node = graph_.nodes[n];
      const bool is_cut = flow.is_cut(node, section.parts);
      builder.names = node.names;
      ValueList operands;
      for (const ValueId id : node.inputs) {
        operands.push_back(is_cut && runs_along(graph_, node, operands.size())
                               ? cut(builder, id)
                               : whole(builder, id));
      }
      const ValueList results = forward.add(
          is_cut ? with_rows(node.op, graph_.dim(node.outputs[0], 0) / section.parts) : node.op,
          operands);
      prepare_gradient(results[0]);
      for (size_t i = 0; i < results.size(); ++i) {
        const ValueId id = node.outputs[i];
        (is_cut ? cuts_ : wholes_)[id] = results[i];
        if (flow.last_reads[id] >= section.end) exits.push_back({id, is_cut, results[i]});
      }
    }
  }

  std::vector<Entry> entries;
  std::vector<Entry> exits;  // The values that are read after it, whether they vary or not.

 private:
  Value enter(ValueId id, bool is_cut, Value x) {
    x = again(x);
    if (flow_.varies[id]) entries.push_back({id, is_cut, x});
    return x;
  }

  Value whole(Builder& builder, ValueId id) {
    Value& value = wholes_[id];
    if (value) return value;
    return value = graph_.constant(id) ? builder.constant(graph_.constant(id))
                                       : enter(id, false, outside_[id]);
  }

  Value cut(Builder& builder, ValueId id) {
    Value& value = cuts_[id];
    if (value) return value;
    const bool is_earlier =
        flow_.from_data[id] && std::cmp_less(graph_.values[id].producer, section_.first);
    return value = is_earlier ? enter(id, true, part_of(outside_[id], part_, section_.parts))
                              : part_of(whole(builder, id), part_, section_.parts);
  }

  const Flow& flow_;
  const Graph& graph_;
  const Section& section_;
  int64_t part_;
  std::span<const Value> outside_;
  std::map<ValueId, Value> wholes_, cuts_;
};

class Propagation {
 public:
  Propagation(Forward& forward, const Flow& flow, size_t weights, const Propagated& found)
      : forward_(forward),
        flow_(flow),
        graph_(flow.graph),
        builder_(forward.inputs()[0].builder()),
        found_(found),
        values_(graph_.values.size()),
        gradients_(values_.size()),
        first_reads_(values_.size()) {
    for (size_t i = 0; i < graph_.inputs.size(); ++i)
      values_[graph_.inputs[i]] = forward.inputs()[i];
    for (size_t i = 0; i < weights; ++i) open_[graph_.inputs[Forward::kFirstWeight + i]] = i;
    for (size_t n = graph_.nodes.size(); n-- > 0;) {
      for (const ValueId id : graph_.nodes[n].inputs) first_reads_[id] = n;
    }
    const ValueId loss = graph_.outputs[0];
    gradients_[loss] = full(builder_, graph_.dtype(loss), graph_.extents(loss), 1);
  }

  void run(std::span<const Section> sections) {
    for (const Section& section : sections.first(sections.size() - 1)) {
      for (int64_t part = 0; part < section.parts; ++part)
        keep_exits(SectionCopy(forward_, flow_, section, part, values_), section, part);
    }
    for (size_t s = sections.size(); s-- > 0;) {
      for (int64_t part = 0; part < sections[s].parts; ++part) {
        const SectionCopy copy(forward_, flow_, sections[s], part, values_);
        if (s + 1 == sections.size()) keep_exits(copy, sections[s], part);
        go_back(copy, sections[s], part);
      }
    }
    for (const auto& [id, weight] : open_) found_.gradient(weight, gradients_[id]);
  }

 private:
  using Pieces = std::map<ValueId, std::vector<Value>>;

  // Absent until the last part has come.
  static Value gathered(Pieces& all, ValueId id, Value piece, int64_t parts) {
    all[id].push_back(piece);
    return std::ssize(all[id]) < parts ? Value() : concat(all.extract(id).mapped(), 0);
  }

  void keep_exits(const SectionCopy& copy, const Section& section, int64_t part) {
    for (const auto& [id, is_cut, value] : copy.exits)
      values_[id] = is_cut ? gathered(value_pieces_, id, value, section.parts) : value;
    if (section.end < graph_.nodes.size() || part + 1 < section.parts) return;
    std::vector<Value> outputs;
    for (const ValueId id : graph_.outputs)
      outputs.push_back(graph_.constant(id) ? builder_.constant(graph_.constant(id)) : values_[id]);
    found_.outputs(outputs);
  }

  void go_back(const SectionCopy& copy, const Section& section, int64_t part) {
    if (copy.entries.empty()) return;
    std::vector<Value> xs;
    xs.reserve(copy.entries.size());
    for (const SectionCopy::Entry& entry : copy.entries) xs.push_back(entry.value);
    Backward backward(std::move(xs));
    for (const auto& [id, is_cut, value] : copy.exits) {
      const Value dy = gradients_[id];
      if (dy && (is_cut || part == 0))
        backward.add(value, is_cut ? part_of(dy, part, section.parts) : dy);
    }
    backward.run([&](size_t i, Value dx) {
      const auto& [id, is_cut, x] = copy.entries[i];
      if (is_cut) {
        if (!dx) dx = full(builder_, working_type(x.dtype()), x.shape(), 0);
        dx = gathered(gradient_pieces_, id, dx, section.parts);
      }
      Value& sum = gradients_[id];
      sum = add_gradients(dx, sum);
      if (part + 1 == section.parts && first_reads_[id] >= section.first && open_.contains(id))
        return found_.gradient(open_.extract(id).mapped(), sum);
      // Or the Maps of several parts would be fused, and those parts be at work together.
      if (dx && !sparse_rows(sum)) sum = again(sum);
    });
  }

  Forward& forward_;
  const Flow& flow_;
  const Graph& graph_;
  Builder& builder_;
  const Propagated& found_;
  // By the forward graph's ids, for the whole batch.
  std::vector<Value> values_, gradients_;
  Pieces value_pieces_, gradient_pieces_;
  std::vector<size_t> first_reads_;
  std::map<ValueId, size_t> open_;  // The weights whose gradients are not yet whole.
};

}  // namespace

void propagate(Forward& forward, const Flow& flow, size_t weights,
               std::span<const Section> sections, const Propagated& found) {
  Propagation(forward, flow, weights, found).run(sections);
}

}  // namespace rabbet::tune
