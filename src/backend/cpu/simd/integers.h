#pragma once

#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu::RABBET_ISA {

// As Loops::find, for work on indices, masks and tokens.
Loop find_integer(Opcode opcode, DType from, DType to);

}  // namespace rabbet::cpu::RABBET_ISA
