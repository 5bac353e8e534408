// A loop as it runs. A turn whose types are the last one's allocates only when a stack doubles.
#pragma once

#include <rabbet/limits.hpp>

#include "ir/host.h"

namespace rabbet {

// A blank is the result bool[0,0,0]. It costs a plan nothing, and being a type it is known from the
// plan alone. It stands for what has not changed, and it ends the list of a stack's tensors.
constexpr int64_t kBlankRank = 3;

// A slice of an operand, whose bounds differ from turn to turn.
struct LoopWindow {
  size_t operand;
  int64_t axis;
};

struct TurnLayout {
  size_t carried, scanned, stacks;
  bool may_end_early;
  // Both name positions among a turn's inputs. Those that are `unread` it gets as no tensor.
  std::vector<LoopWindow> windows;
  std::vector<size_t> unread;
  const Function* bounds = nullptr;
};

// operands:  the most turns, the first condition, carried..., scanned..., fixed...
// `turn`:    its number, carried..., layers..., fixed..., windows... -> go, carried..., stacks...
// `bounds`:  the same without windows -> the first element and the extent of each, which all exist
// A turn may then give one more for each carried tensor: a blank, or what to append to that along
// the first axis that the two have in common, counted from the end. Those before have extent 1.
// Gives carried..., stacks...; none of them shares memory with an operand.
std::vector<Tensor> take_turns(Host& host, const Function& turn, const TurnLayout& layout,
                               const Limits& limits, std::span<const Tensor> operands);

}  // namespace rabbet
