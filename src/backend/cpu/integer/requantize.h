#pragma once

#include "backend/cpu/integer/filters.h"

namespace rabbet::cpu {

// Fills `finish` with the start of the epilogue, and gives the instruction that it reaches.
int32_t take_epilogue(const Site& site, const Arrangement& a, Requantize& finish);

}  // namespace rabbet::cpu
