// A copy needs no step of its own if a kernel shortly before it walks the same shape: it becomes
// one more operand and result of that kernel's epilogue.
#include <algorithm>

#include "plan/phases.h"

namespace rabbet {
namespace {

// How many kernels back a copy may move. Further would keep its result alive for too long.
constexpr int64_t kWindow = 4;

// False if neighbours along the last axis lie further apart than those along another. A kernel of
// its own transposes in tiles, which an epilogue cannot.
bool runs_along_rows(const Extents& shape, const Extents& strides) {
  int64_t last = -1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t stride = strides[axis].typical();
    if (shape[axis] == 1 || stride == 0) continue;
    if (stride < last) return false;
    if (last < 0) last = stride;
  }
  return true;
}

class CopyFolder {
 public:
  CopyFolder(Sketch& sketch, const Target& target)
      : sketch_(sketch), graph_(sketch.graph), target_(target), ready_(sketch.places.size(), -1) {}

  Stages run(Stages stages) {
    kept_.reserve(stages.size());
    for (Stage& stage : stages) {
      int64_t at = -1;
      if (is_move(stage)) {
        for (const ValueId value : stage.anchor.inputs) at = std::max(at, ready_[value]);
      } else if (is_copy(stage) && stage.anchor.inputs.size() == 1 &&
                 stage.anchor.outputs.size() == 1) {
        at = find_host(stage.anchor);
      }
      const bool stays = at < 0 && !is_move(stage);
      for (const ValueId value : tail_of(stage).outputs) {
        ready_[value] = stays ? std::ssize(kept_) : at;
      }
      if (stays) kept_.push_back(std::move(stage));
    }
    return std::move(kept_);
  }

 private:
  int64_t find_host(const Node& copy) {
    const int64_t writer = ready_[copy.inputs[0]], count = std::ssize(kept_);
    for (int64_t i = count - 1; i > writer && i >= count - kWindow; --i) {
      if (join(kept_[i], copy, false)) return i;
    }
    const bool to_output = sketch_.places[copy.outputs[0]].space == Place::Space::output;
    const bool near = writer >= 0 && (to_output || writer >= count - kWindow);
    return near && join(kept_[writer], copy, true) ? writer : -1;
  }

  // Where the value's elements lie when read as `shape`.
  std::optional<Spot> place_as(ValueId value, const Extents& shape) const {
    const Spot& place = sketch_.places[value];
    std::optional<Extents> strides = reshaped_strides(graph_.extents(value), place.strides, shape);
    if (!strides || !runs_along_rows(shape, *strides)) return {};
    return Spot{place.space, place.root, place.offset, std::move(*strides)};
  }

  ValueId define(Form type, Spot place) {
    sketch_.places.push_back(std::move(place));
    return add_value(graph_, std::move(type));
  }

  // The value that the host would copy, or -1. If the host writes it, it is one of its results.
  ValueId source_for(const Stage& host, const Node& copy, const Form& type, bool written) {
    const ValueId from = copy.inputs[0];
    if (graph_.constant(from)) return graph_.extents(copy.outputs[0]) == type.shape ? from : -1;
    if (!always_equal(graph_.size(from), type.size())) return -1;
    const std::optional<Spot> place = place_as(from, type.shape);
    if (!place) return -1;
    if (!written) return define(type, *place);
    for (const ValueId result : tail_of(host).outputs) {
      if (coincide(type.shape, sketch_.places[result], *place)) return result;
    }
    return -1;
  }

  bool join(Stage& host, const Node& copy, bool written) {
    const ValueId result = tail_of(host).outputs[0], to = copy.outputs[0];
    if (!can_extend(host) || !always_equal(graph_.size(result), graph_.size(to))) return false;
    const Form type{graph_.dtype(to), graph_.extents(result)};
    const std::optional<Spot> place = place_as(to, type.shape);
    const ValueId from = place ? source_for(host, copy, type, written) : -1;
    if (from < 0) return false;

    Stage stage = extended(graph_, host, copy_node(graph_, from, define(type, *place), copy.names));
    sketch_.places.resize(graph_.values.size());
    bool fits = target_.supports(graph_, stage);
    for_each_value(stage, [&](ValueId value) {
      fits = fits && satisfies(target_.layout(graph_, stage, value), graph_.extents(value),
                               sketch_.places[value].strides);
    });
    if (fits) host = std::move(stage);
    return fits;
  }

  Sketch& sketch_;
  Graph& graph_;
  const Target& target_;
  std::vector<int64_t> ready_;  // For each value, the last of `kept_` that writes any of it.
  Stages kept_;
};

// A copy of a copy has become a second result of it, and may have been the first one's only reader.
void drop_unread_results(Sketch& sketch) {
  std::vector<bool> read(sketch.buffer_bytes.size());
  const auto mark = [&](const ValueIds& values) {
    for (const ValueId value : values) {
      const Spot& place = sketch.places[value];
      if (!sketch.graph.constant(value) && place.space == Place::Space::arena)
        read[place.root] = true;
    }
  };
  mark(sketch.graph.outputs);
  for (const Stage& stage : sketch.stages) {
    mark(stage.anchor.inputs);
    if (stage.prologue) mark(stage.prologue->inputs);
    if (stage.epilogue) mark(stage.epilogue->inputs);
  }
  for (Stage& stage : sketch.stages) {
    Node& copy = stage.anchor;
    if (!is_copy(stage) || copy.inputs.size() != 1 || copy.outputs.size() != 2) continue;
    const Spot& first = sketch.places[copy.outputs[0]];
    if (first.space == Place::Space::arena && !read[first.root])
      copy = copy_node(sketch.graph, copy.inputs[0], copy.outputs[1], copy.names);
  }
}

}  // namespace

void fold_copies(Sketch& sketch, const Target& target) {
  sketch.stages = CopyFolder(sketch, target).run(std::move(sketch.stages));
  drop_unread_results(sketch);
}

}  // namespace rabbet
