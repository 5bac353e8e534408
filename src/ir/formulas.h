// What lowering did with the numbers that it observed, to be done again with others.
#pragma once

#include "ir/extent.h"
#include "ir/program.h"

namespace rabbet {

// One step of a scalar program. Its position names it, and an `input` is the next observed number.
// A float is held by the bits of its Scalar.
struct Formula {
  Opcode opcode;
  DType from = DType::i64, to = DType::i64;
  std::array<int32_t, 3> args{};
  int64_t literal = 0;

  // Empty if a sum or a product of int64 overflows.
  std::optional<int64_t> apply(int64_t a, int64_t b, int64_t c) const;
};

// A formula must have this value for the lowering to hold.
struct Guard {
  int32_t formula;
  int64_t value;
};

// The value of each formula of a function's segments so far.
class Valuation {
 public:
  int64_t operator()(Extent extent) const {
    return extent.formula_ == 0 ? extent.present_ : values[extent.formula_];
  }
  Dims operator()(const Extents& extents) const;

  Dims values;
};

// Those of one segment. They follow the ones that the segments before it have kept.
struct Formulas {
  // Gives them values for these observed numbers; false if a guard fails.
  bool evaluate(std::span<const int64_t> observed, Valuation& valuation) const;

  size_t first = 0;
  std::vector<Formula> code;
  size_t kept = 0;  // Later segments go on from so many. The rest served only to plan this one.
  std::vector<Guard> guards;
  bool varies = false;  // Other numbers than those that were observed may pass the guards.
};

}  // namespace rabbet
