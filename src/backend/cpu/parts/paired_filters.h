// Constant filters that are multiplied by pairs, as simd/pairs.h explains.
#pragma once

#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/parts/panels.h"
#include "backend/cpu/simd/pairs.h"

namespace rabbet::cpu {

// An estimate: the share of its time that a product then takes.
constexpr double kPairedShare = 0.82;

// Whether that pays. It does not go by the number of rows, so that a row's result does not.
bool suits_pairs(const Convolution& c, const Stage& stage);

// A Balance lies behind the panels, and after it whether they have been balanced.
class BalanceLayout {
 public:
  BalanceLayout(int64_t depth, int64_t columns);
  int64_t bytes() const { return 4 * (verdict_ + 1); }  // With the panels.

  Balance find(const void* panels) const;
  bool is_balanced(const void* panels) const;
  void balance(void* panels) const;

 private:
  int64_t depth_, columns_;
  int64_t units_, pairs_, gains_, verdict_;  // In floats.
};

// One block of rows, balanced in the scratch.
class PairedRows {
 public:
  static int64_t scratch_bytes(int64_t rows, int64_t depth, bool in_place);

  // With `in_place` the rows of `product` may be overwritten.
  void balance(std::byte* scratch, const FloatProduct& product, bool in_place,
               const Balance& filters);
  // The same product, for any columns.
  void multiply(FloatProduct product) const;

 private:
  Balance balance_;
  float* earlier_;
  float* rows_[kMostBlockRows];
  RowBalance found_[kMostBlockRows];
  int64_t plain_;
};

}  // namespace rabbet::cpu
