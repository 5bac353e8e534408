#include "plan/draft.h"

#include <atomic>

#include "base/allowance.h"
#include "base/key_table.h"
#include "plan/stage.h"

namespace rabbet {
namespace {

std::atomic<int64_t> last_kin = 0;

}  // namespace

void seal(Draft& draft) {
  bool varies = false;
  const auto settle = [&](Extent& extent) { varies |= (extent = extent.settled()).varies(); };
  KeyTable firsts;
  for (ValueId id = 0; id < std::ssize(draft.graph.values); ++id) {
    ValueInfo& value = draft.graph.values[id];
    value.derived = nullptr;
    ValueId first = id;
    if (value.varies) {
      ValueId& known =
          firsts[mix(mix(0, value.form->shape), static_cast<uint64_t>(value.form->dtype))];
      first = known == KeyTable::kNone ? known = id : known;
      value.varies = value.form->shape.varies();
      varies |= value.varies;
    }
    if (!value.varies) value.form = nullptr;
    draft.typed_like.push_back(first);
  }
  for (Spot& spot : draft.places) {
    settle(spot.offset);
    std::ranges::for_each(spot.strides, settle);
  }
  std::ranges::for_each(draft.buffer_bytes, settle);
  for (Stage& stage : draft.stages) for_each_extent(stage.anchor.op, settle);
  if (varies) draft.kin = ++last_kin;
}

Plan plan_at(const Draft& draft, const Valuation& valuation) {
  Plan plan{.graph = {.inputs = draft.graph.inputs, .outputs = draft.graph.outputs},
            .kin = draft.kin};
  std::deque<ValueInfo>& values = plan.graph.values;
  for (const ValueInfo& value : draft.graph.values) {
    SharedType type;
    if (!value.varies) {
      type = value.type;
    } else if (const size_t first = draft.typed_like[values.size()]; first < values.size()) {
      type = values[first].type;
    } else {
      type = share({value.form->dtype, valuation(value.form->shape)});
      check_tensor(type->dtype, type->shape);
    }
    values.push_back({.type = std::move(type), .constant = value.constant});
  }
  plan.places.reserve(draft.places.size());
  for (const Spot& spot : draft.places)
    plan.places.push_back({spot.space, spot.root, valuation(spot.offset), valuation(spot.strides)});
  plan.buffers.reserve(draft.buffer_bytes.size());
  for (const Extent bytes : draft.buffer_bytes) plan.buffers.push_back({.size = valuation(bytes)});

  plan.steps.resize(draft.stages.size());
  for (size_t i = 0; i < draft.stages.size(); ++i) {
    Node& anchor = plan.steps[i].stages.emplace_back(draft.stages[i]).anchor;
    for_each_extent(anchor.op, [&](Extent& extent) { extent = valuation(extent); });
    if (Window* window = window_of(anchor.op); window && window->same != Window::Same::no) {
      const Shape& input = plan.graph.shape(anchor.inputs[0]);
      window->pad_same(std::span(input).subspan(1));
      window->same = Window::Same::no;
    }
  }
  return plan;
}

}  // namespace rabbet
