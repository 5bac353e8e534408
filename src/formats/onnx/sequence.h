// A sequence while it is lowered.
#pragma once

#include "formats/onnx/model.h"
#include "ir/value_ops.h"

namespace rabbet::onnx {

using Values = std::vector<Value>;

// Many elements of one type may be held as one tensor, so that their number makes no nodes.
struct Sequence {
  struct Part {
    Value tensor;
    bool is_stack = false;  // Its first axis counts elements. Otherwise it is one element.
  };

  static Sequence of(const Values& elements);

  Values elements() const;
  // As few stacks as hold the elements.
  Values stacks() const;

  std::vector<Part> parts;
};

// If all that `body` does with the sequence in `slot` is to append to it and give it as one output,
// the position of that output.
std::optional<size_t> appended_output(const Body& body, NameSlot slot);

}  // namespace rabbet::onnx
