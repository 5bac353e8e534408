// The usual cells, whose gates are finished while their sums are in registers.
#pragma once

#include "backend/cpu/kernel.h"
#include "backend/cpu/simd/cells.h"

namespace rabbet::cpu {

// The formula and the weights, if the stage's Cell is one that CellStep describes and gains by
// that.
std::optional<CellStep> find_fused_cell(const Site& site);

}  // namespace rabbet::cpu
