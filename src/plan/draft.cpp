#include "plan/draft.h"

#include "base/allowance.h"
#include "base/key_table.h"
#include "base/prefetch.h"
#include "plan/phases.h"

namespace rabbet {
namespace {

// What packing and making kernels will read. Each pass finds its addresses through the one before.
void prefetch_contents(const Plan& plan) {
  for (const Step& step : plan.steps) prefetch(step.stages.begin(), sizeof(Stage));
  for (const ValueInfo& value : plan.graph.values) {
    if (value.constant) value.constant.prefetch();
    if (value.type) prefetch(value.type.get(), sizeof(Type));
  }
  for (const ValueInfo& value : plan.graph.values) {
    if (value.type) prefetch(std::span(value.type->shape));
  }
  for (const Step& step : plan.steps) {
    for_each_node(step.stages[0], [](const Node& node) {
      if (const Map* map = node.as<Map>()) prefetch(std::span(map->program.code));
    });
  }
}

}  // namespace

Draft::Draft(Sketch sketch, Dims replaced) {
  plan_.replaced = std::move(replaced);
  take_values(std::move(sketch.graph));
  take_places(sketch.places);
  take_stages(std::move(sketch.stages));
  // Setting lifetimes numbers the buffers anew, so for now their sizes tell them apart.
  for (int64_t i = 0; i < std::ssize(sketch.buffer_bytes); ++i)
    plan_.buffers.push_back({.size = i});
  set_lifetimes(plan_);
  for (const Buffer& buffer : plan_.buffers)
    buffer_bytes_.push_back(sketch.buffer_bytes[buffer.size]);
  std::erase_if(places_, [&](const Placed& each) {
    return plan_.places[each.value].space == Place::Space::none;
  });
  plan_.varies = !types_.empty() || !places_.empty() || !steps_.empty();
  if (plan_.varies) plan_.spares = std::make_shared<Spares>();
}

void Draft::take_values(Graph graph) {
  KeyTable positions;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    ValueInfo& value = graph.values[id];
    if (value.varies && value.form->shape.varies()) {
      int32_t& at =
          positions[mix(mix(0, value.form->shape), static_cast<uint64_t>(value.form->dtype))];
      if (at == KeyTable::kNone) {
        at = static_cast<int32_t>(types_.size());
        types_.push_back({*value.form});
      }
      types_[at].values.push_back(id);
      value.type = nullptr;
    }
    value = {.type = std::move(value.type), .constant = std::move(value.constant)};
  }
  plan_.graph = std::move(graph);
}

void Draft::take_places(std::span<const Spot> spots) {
  plan_.places.reserve(spots.size());
  for (const Spot& spot : spots) {
    const auto id = static_cast<ValueId>(plan_.places.size());
    const auto take = [&](Extent number, int32_t axis) {
      if (number.varies()) places_.push_back({id, axis, number});
      return number.present();
    };
    Place place{spot.space, spot.root, take(spot.offset, Placed::kOffset)};
    for (const Extent stride : spot.strides)
      place.strides.push_back(take(stride, static_cast<int32_t>(place.strides.size())));
    plan_.places.push_back(std::move(place));
  }
}

void Draft::take_stages(Stages stages) {
  stages.shrink_to_fit();
  const auto all = std::make_shared<Stages>(std::move(stages));
  plan_.steps.reserve(all->size());
  for (Stage& stage : *all) {
    const Window* window = window_of(stage.anchor.op);
    if (settle(stage.anchor.op) || (window != nullptr && window->same != Window::Same::no))
      steps_.push_back(plan_.steps.size());
    plan_.steps.push_back({StageList(all, plan_.steps.size())});
  }
}

// But for the types that vary.
Plan Draft::copy() const {
  const std::unique_ptr<Plan> spare = plan_.varies ? plan_.spares->plan.take() : nullptr;
  if (!spare) return plan_;
  spare->places = plan_.places;
  spare->steps = plan_.steps;
  spare->buffers = plan_.buffers;
  spare->spares = plan_.spares;
  return std::move(*spare);
}

Plan Draft::at(const Valuation& valuation) const {
  Plan plan = copy();
  if (plan.varies) prefetch_contents(plan);
  for (const auto& [form, values] : types_) {
    const SharedType type = share({form.dtype, valuation(form.shape)});
    check_tensor(type->dtype, type->shape);
    for (const ValueId id : values) plan.graph.values[id].type = type;
  }
  for (const auto& [value, axis, number] : places_) {
    Place& place = plan.places[value];
    (axis == Placed::kOffset ? place.offset : place.strides[axis]) = valuation(number);
  }
  for (size_t i = 0; i < buffer_bytes_.size(); ++i)
    plan.buffers[i].size = valuation(buffer_bytes_[i]);
  for (const size_t step : steps_) {
    Stage stage = plan.steps[step].stages[0];
    for_each_extent(stage.anchor.op, [&](Extent& extent) { extent = valuation(extent); });
    if (Window* window = window_of(stage.anchor.op)) {
      window->pad_same(std::span(plan.graph.shape(stage.anchor.inputs[0])).subspan(1));
      window->same = Window::Same::no;
    }
    plan.steps[step].stages = StageList({std::move(stage)});
  }
  return plan;
}

}  // namespace rabbet
