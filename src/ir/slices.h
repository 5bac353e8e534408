// Large constants a slice at a time, so that none exists whole beside its packed form.
#pragma once

#include "ir/constant.h"

namespace rabbet {

// Cuts a constant along one axis. Slices are taken before a recipe's steps where those allow it,
// so that each reads and computes only its share.
class Slicer {
 public:
  // Along the axis, of those given, that leaves the least to be held whole.
  Slicer(const Constant& constant, std::span<const int64_t> axes);

  int64_t axis() const { return axis_; }
  // Safe from many threads.
  Constant slice(int64_t first, int64_t size) const;

 private:
  // For an axis of -1, every slice needs the whole constant.
  Slicer(const Constant& constant, int64_t axis);
  bool is_whole() const;
  int64_t whole_bytes() const;
  void hold_wholes();

  Constant constant_;
  int64_t axis_;
  std::vector<Slicer> operands_;  // Empty if the constant itself is cut.
};

// True if some of the constant's elements come from the copy of a file.
bool comes_from_copy(const Constant& constant);
// Lets such copies drop what can be worked back from `twin`, an equal constant that will outlive
// them. That is so unless a step of the recipe loses something.
void hand_over(const Constant& constant, const Constant& twin);

}  // namespace rabbet
