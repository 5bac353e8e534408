// A root buffer lives from the first step that touches any value in it to the last.
#include "plan/phases.h"

namespace rabbet {

void set_lifetimes(Plan& plan) {
  std::vector<int64_t> numbers(plan.buffers.size(), -1);
  std::vector<Buffer> used;
  for (int64_t step = 0; step < std::ssize(plan.steps); ++step) {
    if (int64_t& buffer = plan.steps[step].buffer; buffer >= 0) {
      used.push_back({plan.buffers[buffer].size, step, step});
      buffer = std::ssize(used) - 1;
    }
    const auto touch = [&](ValueId value) {
      const Place& place = plan.places[value];
      if (place.space != Place::Space::arena) return;
      if (numbers[place.root] < 0) {
        numbers[place.root] = std::ssize(used);
        used.push_back({plan.buffers[place.root].size, step});
      }
      used[numbers[place.root]].last = step;
    };
    for (const Stage& stage : plan.steps[step].stages) for_each_value(stage, touch);
    // A guest's buffers also live until its own turn, so the steps may still run in their order.
    for (const int64_t guest : plan.steps[step].guests)
      for_each_value(plan.steps[guest].stages[0], touch);
  }
  for (Place& place : plan.places) {
    if (place.space != Place::Space::arena) continue;
    place.root = numbers[place.root];
    if (place.root < 0) place = {};
  }
  plan.buffers = std::move(used);
}

}  // namespace rabbet
