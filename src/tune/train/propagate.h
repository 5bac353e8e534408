// Adds the forward and the backward pass to the graph that runs, section by section.
#pragma once

#include "tune/train/forward.h"
#include "tune/train/sections.h"

namespace rabbet::tune {

struct Propagated {
  // The graph's outputs. They come before any gradient.
  std::function<void(std::span<const Value> outputs)> outputs;
  // Once for each weight, as soon as its gradient is whole. That is absent if it is zero.
  std::function<void(size_t weight, Value gradient)> gradient;
};

// The gradients are those of the sum of the first output.
void propagate(Forward& forward, const Flow& flow, size_t weights,
               std::span<const Section> sections, const Propagated& found);

}  // namespace rabbet::tune
