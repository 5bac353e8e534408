#pragma once

#include "runtime/frame.h"

namespace rabbet {

// Makes the segments that a run lacks. It lowers the function from the start: the questions that
// the frame has passed get their answers again, and each new one ends a segment, which then runs.
class Lowering : public Oracle {
 public:
  explicit Lowering(Frame& frame) : frame_(frame), builder_(this) {}

  // Leaves the frame at its last segment.
  void run(const Function& function, std::span<const Tensor* const> inputs);

  Tensor value_of(Value value) override;
  std::vector<Value> call(Builder& builder, const HostFunction& function,
                          std::span<const Value> operands) override;

 private:
  const Segment& ask(Segment::End end, std::span<const Value> operands,
                     const HostFunction& function = {});
  void add_segment(Segment::End end, std::span<const Value> operands, const HostFunction& function);
  Part whole(std::span<const Value> results);
  Value input(Slot slot);

  Frame& frame_;
  Builder builder_;
  Slots known_;
  std::unordered_map<ValueId, Tensor> answers_;
  size_t asked_ = 0;
};

}  // namespace rabbet
