// The result of a Resize as lines along its last resized axis. Each is resampled from a blend of
// the operand's lines.
#pragma once

#include "backend/cpu/kernel.h"

namespace rabbet::cpu {

class ResizedLines {
 public:
  struct Axis {
    int64_t extent, taps, stride;    // The last is the operand's.
    std::optional<Operand> indices;  // None for an axis that stays as it is.
    Operand weights;
  };

  explicit ResizedLines(const Site& site) {
    const Node& node = site.stage.anchor;
    const Dims& resized = node.as<Resize>()->axes;
    const Operand x = site.operand(node.inputs[0]);
    size_t next = 1;
    for (int64_t axis = 0; axis <= resized.back(); ++axis) {
      if (axis == resized[next / 2]) {
        const Operand indices = site.operand(node.inputs[next]);
        axes_.push_back({indices.shape[0], indices.shape[1], x.strides[axis], indices,
                         site.operand(node.inputs[next + 1])});
        next += 2;
        if (axis < resized.back()) terms_ *= indices.shape[1];
      } else if (x.shape[axis] != 1) {
        axes_.push_back({x.shape[axis], 1, x.strides[axis]});
      }
    }
  }

  const Axis& last() const { return axes_.back(); }
  int64_t terms() const { return terms_; }

  // Visits where each of the operand's lines starts that this one draws on, and its weight.
  template <class Visit>
  void for_each_term(const Worker& worker, int64_t line, Visit visit) const {
    descend(worker, std::ssize(axes_) - 2, line, 0, 1, visit);
  }

 private:
  template <class Visit>
  void descend(const Worker& worker, int64_t axis, int64_t line, int64_t offset, float weight,
               Visit& visit) const {
    for (; axis >= 0; --axis) {
      const Axis& a = axes_[axis];
      const int64_t outer = axis > 0 ? line / a.extent : 0, at = (line - outer * a.extent) * a.taps;
      line = outer;
      if (a.taps == 1) {
        offset += (a.indices ? a.indices->data<int32_t>(worker)[at] : at) * a.stride;
        continue;
      }
      for (int64_t t = at; t < at + a.taps; ++t) {
        descend(worker, axis - 1, line, offset + a.indices->data<int32_t>(worker)[t] * a.stride,
                weight * a.weights.data<float>(worker)[t], visit);
      }
      return;
    }
    visit(offset, weight);
  }

  std::vector<Axis> axes_;
  int64_t terms_ = 1;
};

}  // namespace rabbet::cpu
