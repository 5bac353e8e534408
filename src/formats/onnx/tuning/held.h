// Follows the file's constants through the nodes that only move or convert them.
#pragma once

#include "formats/onnx/model.h"

namespace rabbet::onnx {

struct Held {
  explicit operator bool() const { return origin != nullptr; }

  Origin origin = nullptr;
  NameSlot root = kNoSlot;  // The constant's.
  Type type;                // As it has become.
  bool is_flipped = false;  // It is a matrix whose axes have been swapped.
  bool is_exact = true;     // Nothing else has been done to it.
};

class HeldTensors {
 public:
  explicit HeldTensors(const Body& body);

  // These are empty for all other tensors, and for absent ones.
  const Held& operator[](NameSlot slot) const { return held_[slot + 1]; }
  const Held& input(const SourceNode& node, size_t position) const {
    return (*this)[position < node.inputs.size() ? node.inputs[position] : kNoSlot];
  }
  // Empty unless it is a constant of integers.
  Dims integers(const Held& list) const;

 private:
  Held result_of(const SourceNode& node) const;

  const Body& body_;
  std::vector<Held> held_;
};

}  // namespace rabbet::onnx
