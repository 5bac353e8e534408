#pragma once

#include <optional>

#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

// One loop for a whole program from bytes to bytes. Its blocks are the result, the program's
// `inputs`, and then `parameters`.
struct ByteMap {
  Loop loop;
  std::vector<int32_t> inputs;  // Instructions.
  std::vector<std::byte> parameters;
};

// A table for any function of one byte, or the sum, difference or product of two quantized values.
std::optional<ByteMap> find_byte_map(const Program& program);

}  // namespace rabbet::cpu
