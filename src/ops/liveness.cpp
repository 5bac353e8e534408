#include "ops/liveness.h"

#include <utility>

namespace rabbet {

Liveness::Liveness(Builder& builder, Collect collect)
    : builder_(builder),
      collect_(std::move(collect)),
      outer_(std::exchange(builder.live, [this] { return live(); })) {}

Liveness::~Liveness() { builder_.live = std::move(outer_); }

std::vector<Value> Liveness::live() {
  std::vector<Value> values = outer_ ? outer_() : std::vector<Value>();
  std::erase_if(written_, [&](const Written& each) { return each.last_read < position_; });
  Dims slots;
  slots.reserve(written_.size());
  for (const Written& each : written_) slots.push_back(each.slot);
  collect_(slots, values);
  return values;
}

}  // namespace rabbet
