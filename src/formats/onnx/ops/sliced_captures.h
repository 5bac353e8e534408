// The Slices of a loop's body that the host can take before each step: those of a capture, along
// one axis, between bounds that simple arithmetic gives.
#pragma once

#include "formats/onnx/lower.h"
#include "ops/loop.h"

namespace rabbet::onnx {

struct StepOperands {
  std::vector<AnyValue> inputs, captures;
};

struct SlicedCaptures {
  // The first element and the extent of each.
  Values lower_bounds(Walk& walk, const StepOperands& given) const;
  // The body's outputs, given the slices.
  std::vector<AnyValue> lower_rest(Walk& walk, const StepOperands& given,
                                   const Values& slices) const;

  Dims nodes;                       // Their positions.
  std::vector<LoopWindow> windows;  // Their operands count among the captures.
  std::vector<size_t> unread;       // The captures that the rest does not read.
  std::vector<bool> skipped_by_bounds, skipped_by_rest;
};

// The operands are stand-ins, which belong to `aside`.
SlicedCaptures find_sliced_captures(Builder& aside, const Body& body, const StepOperands& given);

}  // namespace rabbet::onnx
