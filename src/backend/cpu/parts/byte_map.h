#pragma once

#include <optional>

#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

// One loop for all steps from a program's bytes to a byte. Its blocks are that result, the
// `inputs`, and then `parameters`.
struct ByteMap {
  Loop loop;
  std::vector<int32_t> inputs;  // Instructions.
  std::vector<std::byte> parameters;
};

// A table for any function of one byte, or the sum, difference or product of two quantized values.
std::optional<ByteMap> find_byte_map(const Program& program, int32_t result);

}  // namespace rabbet::cpu
