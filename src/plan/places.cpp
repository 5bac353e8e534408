// Gives each value one home. First demands flow backward, so that kernels write where their results
// are wanted; then views flow forward, and whatever does not fit is copied.
#include <algorithm>
#include <utility>

#include "ir/evaluate.h"
#include "plan/phases.h"

namespace rabbet {
namespace {

using Space = Place::Space;

// How many Views and Reshapes in a row a demand looks through.
constexpr int kReach = 6;

// The layout that suits two kernels.
Layout stricter(Layout a, Layout b) {
  for (const Layout layout : {Layout::dense, Layout::pitched, Layout::rows}) {
    if (a == layout || b == layout) return layout;
  }
  return Layout::any;
}

Spot moved(Spot place, int64_t axis, Extent steps) {
  place.offset += steps * place.strides[axis];
  return place;
}

class ValuePlacer {
 public:
  ValuePlacer(Sketch& sketch, const Target& target, bool alias)
      : sketch_(sketch),
        graph_(sketch.graph),
        places_(sketch.places),
        stages_(sketch.stages),
        target_(target),
        alias_(alias),
        facts_(graph_.values.size()) {}

  void run() {
    survey();
    std::vector<int64_t> copied_outputs;
    for (int64_t i = 0; i < std::ssize(graph_.outputs); ++i) {
      const ValueId value = graph_.outputs[i];
      if (graph_.form(value).size() > 0 && !claim(value, output_place(i))) {
        copied_outputs.push_back(i);
      }
    }
    for (size_t i = stages_.size(); alias_ && i-- > 0;) demand(stages_[i].anchor);

    placed_.reserve(stages_.size() + copied_outputs.size());
    for (Stage& stage : stages_) settle(stage);
    for (const int64_t i : copied_outputs) {
      graph_.outputs[i] = copy(graph_.outputs[i], output_place(i), names_of(graph_.outputs[i]));
    }
    stages_ = std::move(placed_);
  }

 private:
  struct Facts {
    const Node* writer = nullptr;             // Until `settle` moves it.
    int32_t position = -1;                    // Of its writer in `placed_`.
    Layout layout = Layout::any;              // What suits all the kernels that touch it.
    ValueId first_view = -1, next_view = -1;  // Its Views and Reshapes, as a list.
    ValueId dense_copy = -1;
  };

  void survey() {
    places_.resize(graph_.values.size());
    for (ValueId value = 0; value < std::ssize(places_); ++value) {
      if (graph_.constant(value)) places_[value] = dense(Space::constant, 0, value);
    }
    for (int64_t i = 0; i < std::ssize(graph_.inputs); ++i) {
      places_[graph_.inputs[i]] = dense(Space::input, i, graph_.inputs[i]);
    }
    for (const Stage& stage : stages_) {
      const Node& tail = tail_of(stage);
      for (const ValueId value : tail.outputs) facts_[value].writer = &tail;
      if (is_view(tail)) {
        facts_[tail.outputs[0]].next_view =
            std::exchange(facts_[tail.inputs[0]].first_view, tail.outputs[0]);
      } else if (!is_move(stage)) {
        for_each_value(stage, [&](ValueId value) {
          if (graph_.constant(value)) return;
          facts_[value].layout = stricter(facts_[value].layout, layout(stage, value));
        });
      }
    }
  }

  Layout layout(const Stage& stage, ValueId value) const {
    return alias_ ? target_.layout(graph_, stage, value) : Layout::dense;
  }
  bool has_home(ValueId value) const { return places_[value].space != Space::none; }
  Spot dense(Space space, int64_t root, ValueId value) const {
    return {space, root, 0, dense_strides(graph_.extents(value))};
  }
  Spot output_place(int64_t i) const { return dense(Space::output, i, graph_.outputs[i]); }
  // A buffer that stays unused is dropped when lifetimes are set.
  Spot new_buffer(ValueId value) {
    sketch_.buffer_bytes.push_back(graph_.form(value).bytes());
    return dense(Space::arena, std::ssize(sketch_.buffer_bytes) - 1, value);
  }

  // The strides of a View's or Reshape's result, given its operand's.
  std::optional<Extents> forward(const Node& node, const Extents& strides) const {
    if (const View* view = node.as<View>()) return view->strides(strides);
    return reshaped_strides(graph_.extents(node.inputs[0]), strides,
                            graph_.extents(node.outputs[0]));
  }
  // The reverse, if the result holds each of the operand's elements once.
  std::optional<Extents> backward(const Node& node, const Extents& strides) const {
    const Extents& operand = graph_.extents(node.inputs[0]);
    const View* view = node.as<View>();
    if (!view) return reshaped_strides(graph_.extents(node.outputs[0]), strides, operand);
    if (!view->permutes(operand)) return {};
    return permuted(strides, inverse(view->axes));
  }

  // The strides that a value gets if no more is demanded; none if a Reshape has to copy.
  std::optional<Extents> natural_strides(ValueId value, int reach = kReach) const {
    if (has_home(value)) return places_[value].strides;
    const Node& writer = *facts_[value].writer;
    if (reach == 0 || !is_view(writer)) return dense_strides(graph_.extents(value));
    const ValueId operand = writer.inputs[0];
    const std::optional<Extents> strides = natural_strides(operand, reach - 1);
    return forward(writer, strides ? *strides : dense_strides(graph_.extents(operand)));
  }

  bool suits_kernels(ValueId value, const Extents& strides) const {
    return satisfies(facts_[value].layout, graph_.extents(value), strides);
  }

  // False if a view that could read a dense value in place could not read these strides.
  bool suits_views(ValueId value, const Extents& strides) const {
    if (facts_[value].first_view < 0 || is_dense(graph_.extents(value), strides)) return true;
    const auto in_place = [&](ValueId view, const Extents& from) {
      const std::optional<Extents> to = forward(*facts_[view].writer, from);
      return to && suits_kernels(view, *to);
    };
    const Extents plain = dense_strides(graph_.extents(value));
    ValueId view = facts_[value].first_view;
    for (int seen = 0; view >= 0 && seen < kReach; ++seen, view = facts_[view].next_view) {
      if (!in_place(view, strides) && in_place(view, plain)) return false;
    }
    return true;
  }

  // Makes `place` the home of `value` and of what it is a rearrangement of, or changes nothing.
  bool claim(ValueId value, const Spot& place, int reach = kReach) {
    if (has_home(value) || !suits_kernels(value, place.strides) ||
        !suits_views(value, place.strides)) {
      return false;
    }
    if (const Node& writer = *facts_[value].writer; is_view(writer)) {
      if (reach == 0 || !alias_) return false;
      std::optional<Extents> strides = backward(writer, place.strides);
      if (!strides ||
          !claim(writer.inputs[0], {place.space, place.root, place.offset, *strides}, reach - 1)) {
        return false;
      }
    }
    places_[value] = place;
    return true;
  }

  // Visits each operand of a Concat or Pad with its place in the result.
  void for_each_part(Node& node, Spot place, auto visit) {
    const Pad* pad = node.as<Pad>();
    for (int64_t axis = 0; pad && axis < std::ssize(pad->before); ++axis) {
      place.offset += pad->before[axis] * place.strides[axis];
    }
    for (ValueId& part : node.inputs) {
      if (graph_.form(part).size() == 0) continue;
      visit(part, place);
      if (const Concat* concat = node.as<Concat>()) {
        place.offset += graph_.extents(part)[concat->axis] * place.strides[concat->axis];
      }
    }
  }

  bool lies_at(ValueId value, const Spot& place) const {
    return coincide(graph_.extents(value), places_[value], place);
  }

  // True if a later Concat has already put this one's operands side by side.
  bool is_assembled(Node& concat) {
    const Spot& first = places_[concat.inputs[0]];
    bool assembled = first.space == Space::arena || first.space == Space::output;
    if (!assembled) return false;
    for_each_part(concat, first,
                  [&](ValueId part, const Spot& place) { assembled &= lies_at(part, place); });
    return assembled;
  }

  void demand(Node& node) {
    if (is_view(node)) {
      const ValueId result = node.outputs[0];
      if (has_home(result)) return;
      const std::optional<Extents> strides = natural_strides(result);
      if (!strides || !suits_kernels(result, *strides)) claim(result, new_buffer(result));
    } else if (node.as<Concat>() || node.as<Pad>()) {
      const ValueId result = node.outputs[0];
      if (!has_home(result)) {
        const bool is_part = node.as<Concat>() && is_assembled(node);
        places_[result] = is_part ? places_[node.inputs[0]] : new_buffer(result);
      }
      for_each_part(node, places_[result],
                    [&](ValueId part, const Spot& place) { claim(part, place); });
    }
  }

  ValueId define(Form type, Spot place) {
    places_.push_back(std::move(place));
    facts_.emplace_back();
    return add_value(graph_, std::move(type));
  }

  void emit(Stage stage) {
    for (const ValueId value : tail_of(stage).outputs) {
      facts_[value].position = static_cast<int32_t>(placed_.size());
    }
    placed_.push_back(std::move(stage));
  }

  Names names_of(ValueId value) const {
    return facts_[value].position < 0 ? Names{} : tail_of(placed_[facts_[value].position]).names;
  }

  ValueId copy(ValueId from, Spot place, const Names& names) {
    const ValueId to = define(graph_.form(from), std::move(place));
    emit({.anchor = copy_node(graph_, from, to, names)});
    return to;
  }

  ValueId dense_copy(ValueId value) {
    if (facts_[value].dense_copy < 0) {
      const ValueId to = copy(value, new_buffer(value), names_of(value));
      facts_[value].dense_copy = to;
    }
    return facts_[value].dense_copy;
  }

  void settle(Stage& stage) {
    Node& node = stage.anchor;
    if (is_view(node)) {
      if (!has_home(node.outputs[0])) settle_view(node);
      return emit(std::move(stage));
    }
    for (const ValueId value : tail_of(stage).outputs) {
      if (!has_home(value)) places_[value] = new_buffer(value);
    }
    if (is_move(stage)) {
      for_each_part(node, places_[node.outputs[0]], [&](ValueId& part, const Spot& place) {
        if (!lies_at(part, place)) part = copy(part, place, node.names);
      });
      if (node.as<Pad>()) fill_borders(node);
    } else {
      for_each_operand(stage, [&](ValueId& value, const Node&) {
        const Extents& strides = places_[value].strides;
        if (!suits_kernels(value, strides) &&
            !satisfies(layout(stage, value), graph_.extents(value), strides)) {
          value = dense_copy(value);
        }
      });
    }
    emit(std::move(stage));
  }

  void settle_view(Node& node) {
    ValueId& operand = node.inputs[0];
    std::optional<Extents> strides = forward(node, places_[operand].strides);
    if (!strides || graph_.constant(operand)) {
      operand = dense_copy(operand);
      strides = forward(node, places_[operand].strides);
    }
    const Spot& from = places_[operand];
    const Extent shift = node.as<View>() ? node.as<View>()->offset(from.strides) : Extent(0);
    places_[node.outputs[0]] = {from.space, from.root, from.offset + shift, std::move(*strides)};
  }

  // Peels a slab off each padded side, outermost axis first. The slabs join the Pad's operands.
  void fill_borders(Node& node) {
    const Pad& pad = *node.as<Pad>();
    Form rest = graph_.form(node.outputs[0]);
    Spot corner = places_[node.outputs[0]];
    const Tensor element(rest.dtype, Shape(rest.shape.size(), 1));
    set_element(element, 0, pad.fill);
    const ValueId fill = define(type_of(element), {Space::constant, 0, 0, element.shape()});
    graph_.values[fill].constant = Constant::of(element);

    for (int64_t axis = 0; axis < std::ssize(rest.shape); ++axis) {
      const Extent before = pad.before[axis], after = pad.after[axis], extent = rest.shape[axis];
      for (const auto& [start, width] : {std::pair(Extent(0), before), {extent - after, after}}) {
        rest.shape[axis] = width;
        if (rest.size() == 0) continue;
        node.inputs.push_back(define(rest, moved(corner, axis, start)));
        emit({.anchor = copy_node(graph_, fill, node.inputs.back(), node.names)});
      }
      rest.shape[axis] = extent - before - after;
      corner = moved(corner, axis, before);
    }
  }

  Sketch& sketch_;
  Graph& graph_;
  std::vector<Spot>& places_;
  Stages& stages_;
  const Target& target_;
  bool alias_;
  std::vector<Facts> facts_;
  Stages placed_;
};

}  // namespace

void place_values(Sketch& sketch, const Target& target, bool alias) {
  ValuePlacer(sketch, target, alias).run();
}

}  // namespace rabbet
