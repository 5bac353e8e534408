#pragma once

#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/simd/gemm.h"

namespace rabbet::cpu {

// A prologue that is done as rows are lined up: clamp(x * scales + bias). The scales may differ
// from one image to the next, as a gate's do.
struct Bf16Prologue {
  // Empty unless the stage has such a prologue.
  static std::optional<Bf16Prologue> of(const Site& site, const Convolution& geometry);

  Stage bare;  // It reads x instead.
  Matrix scales;
  Finish finish;
};

}  // namespace rabbet::cpu
