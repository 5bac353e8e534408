// The division of a Quantize, without the branch that a GPU's own has for rare operands.
#pragma once

#include "backend/gpu/writer/kernel_text.h"
#include "ir/program.h"

namespace rabbet::gpu {

// True if instruction `at` divides a float by a literal, and only a small integer comes of that.
bool is_count_of_steps(const Program& program, size_t at);
// Gives such a quotient. It is exact wherever that integer depends on its last bit.
std::string count_of_steps(KernelText& source, const std::string& value, const std::string& step);

}  // namespace rabbet::gpu
