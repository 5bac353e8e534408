// The result of a Resize as lines along its last resized axis. Each is resampled from a blend of
// the operand's lines.
#pragma once

#include "backend/cpu/kernel.h"
#include "backend/cpu/parts/bytes.h"
#include "backend/cpu/parts/epilogue_reader.h"
#include "backend/cpu/simd/sampling.h"

namespace rabbet::cpu {

class ResizedLines {
 public:
  struct Axis {
    int64_t extent, taps, stride;    // The last is the operand's.
    std::optional<Operand> indices;  // None for an axis that stays as it is.
    Operand weights;
  };

  // Empty unless the prologue only makes floats of bytes, which is done as lines are blended.
  static std::optional<Decoding> decoding_of(const Graph& graph, const Node& prologue) {
    if (prologue.inputs.size() != 1 || !is_byte(graph.dtype(prologue.inputs[0]))) return {};
    EpilogueReader reader(graph, prologue, prologue.inputs[0]);
    const Instruction* cast = reader.next(Opcode::cast);
    if (cast == nullptr || cast->dtype != DType::f32) return {};
    reader.take(cast);
    Decoding found;
    if (const Instruction* sub = reader.next(Opcode::sub)) {
      found.zero = reader.literal(sub->args[1]);
      reader.take(sub);
    }
    if (const Instruction* mul = reader.next(Opcode::mul)) {
      found.scale = reader.literal(reader.other(mul));
      reader.take(mul);
    }
    const bool is_all = prologue.as<Map>()->program.results[0] == reader.value;
    return is_all && !std::isnan(found.zero * found.scale) ? std::optional(found) : std::nullopt;
  }

  static ValueId source_of(const Stage& stage) {
    return (stage.prologue ? *stage.prologue : stage.anchor).inputs[0];
  }

  explicit ResizedLines(const Site& site) : x_(site.operand(source_of(site.stage))) {
    const Node& node = site.stage.anchor;
    const Dims& resized = node.as<Resize>()->axes;
    if (const std::optional<Node>& prologue = site.stage.prologue)
      decoding_ = decoding_of(site.graph, *prologue).value_or(Decoding());
    size_t next = 1;
    for (int64_t axis = 0; axis <= resized.back(); ++axis) {
      if (axis == resized[next / 2]) {
        const Operand indices = site.operand(node.inputs[next]);
        axes_.push_back({indices.shape[0], indices.shape[1], x_.strides[axis], indices,
                         site.operand(node.inputs[next + 1])});
        next += 2;
        if (axis < resized.back()) terms_ *= indices.shape[1];
      } else if (x_.shape[axis] != 1) {
        axes_.push_back({x_.shape[axis], 1, x_.strides[axis]});
      }
    }
  }

  const Axis& last() const { return axes_.back(); }
  int64_t terms() const { return terms_; }

  const Operand& source() const { return x_; }

  // With one term: where the operand's line starts.
  const std::byte* find(const Worker& worker, int64_t line) const {
    int64_t found = 0;
    const auto visit = [&](int64_t offset, float /*weight*/) { found = offset; };
    descend(worker, std::ssize(axes_) - 2, line, 0, 1, visit);
    return x_.data(worker) + found * size_;
  }

  // With more: the blend of so many rows of the operand's lines, from element `start` on.
  void blend(const Worker& worker, int64_t line, int64_t start, int64_t rows, int64_t columns,
             float* y) const {
    bool add = false;
    const auto visit = [&](int64_t offset, float weight) {
      const auto from_bytes = [&]<class T>(Sampling::Accumulate<T> accumulate) {
        accumulate(y, x_.data<T>(worker) + offset + start, weight, add, rows, columns,
                   last().stride, decoding_);
      };
      if (x_.dtype == DType::f32) {
        sampling().accumulate(y, x_.data<float>(worker) + offset + start, weight, add, rows,
                              columns, last().stride);
      } else {
        x_.dtype == DType::u8 ? from_bytes(sampling().accumulate_u8)
                              : from_bytes(sampling().accumulate_i8);
      }
      add = true;
    };
    descend(worker, std::ssize(axes_) - 2, line, 0, 1, visit);
  }

 private:
  // Visits where each of the operand's lines starts that this one draws on, and its weight.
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

  Operand x_;
  int64_t size_ = static_cast<int64_t>(size_of(x_.dtype));
  Decoding decoding_;
  std::vector<Axis> axes_;
  int64_t terms_ = 1;
};

}  // namespace rabbet::cpu
