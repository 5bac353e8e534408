#pragma once

#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/simd/bf16_products.h"

namespace rabbet::cpu {

// A stage's epilogue over the sums of a Bf16Product, which does as much of it as it can.
struct Bf16Epilogue : Remainder {
  Bf16Epilogue(const Site& site, const Convolution& geometry);
  // As Kernel::refit, for as many columns.
  bool refit(const Site& site, const Convolution& geometry);

  Bf16Finish finish;
  std::optional<Matrix> residual;

 private:
  bool bind_residual(const Site& site, const Convolution& geometry);

  ValueId addend_ = -1;  // The residual, if its columns are consecutive.
};

}  // namespace rabbet::cpu
