// Turns the quantizer's choices into the steps and tensors that a writer takes.
#pragma once

#include "tune/network/narrowed.h"

namespace rabbet::tune {

struct Choice {
  const Weights* weights;
  Width width;
  const Narrowed* narrowed;  // Null at Width::source.
};

struct Edited {
  Edition edition;
  std::vector<bool> is_integer;  // For each node: it works on integers, or is no longer needed.
};

// `regions` and `codes` are null if activations stay float.
Edited edit(const Survey& survey, std::span<const Choice> choices, const Regions* regions,
            const Codes* codes);

}  // namespace rabbet::tune
