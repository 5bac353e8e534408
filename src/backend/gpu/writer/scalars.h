// Element types and scalar operations, as kernel source.
#pragma once

#include "backend/gpu/writer/kernel_text.h"
#include "ir/program.h"

namespace rabbet::gpu {

inline bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

// False for the floats of eight bits and fewer.
bool has_spelling(DType dtype);
// The type in registers: float16 and bfloat16 are computed as float.
std::string_view register_type(DType dtype);
std::string_view memory_type(DType dtype);
// "f32", for the names of helpers.
std::string_view suffix(DType dtype);

std::string literal(Scalar value, DType dtype);
inline std::string literal(double value, DType dtype) {
  return literal(scalar(value, dtype), dtype);
}

// From the type in memory to that in registers, and back.
std::string unpacked(KernelText& source, DType dtype, const std::string& stored);
std::string packed(KernelText& source, DType dtype, const std::string& value);

std::string cast(KernelText& source, const std::string& value, DType from, DType to);
std::string bitcast(KernelText& source, const std::string& value, DType from, DType to);

// A statement that adds a * b to `sum`. Compilers may not fuse the two by themselves, since where
// they do depends on which numbers are literals; for floats, kernels say `mad`.
std::string add_product(DType dtype, std::string_view sum, std::string_view a, std::string_view b);

// Any opcode but the leaves and the two casts; `dtype` is that of the last argument. With `quick`,
// float16's accuracy is enough.
std::string spell(KernelText& source, Opcode opcode, DType dtype,
                  const std::vector<std::string>& args, bool quick = false);
// Any opcode but the leaves, from the type of its last argument, rounded to that of its result.
std::string spell_instruction(KernelText& source, Opcode opcode, DType from, DType to,
                              const std::vector<std::string>& args, bool quick = false);

}  // namespace rabbet::gpu
