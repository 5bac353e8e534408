#pragma once

#include "base/dtype.h"

namespace rabbet::cpu {

inline bool is_byte(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }
// What makes a byte unsigned by exclusive or, and keeps its order.
inline uint8_t flip_of(DType dtype) { return dtype == DType::i8 ? 0x80 : 0; }

}  // namespace rabbet::cpu
