// What the tensor-core kernels share. They are CUDA's alone, for compute capability 8.0 and later.
#pragma once

#include "backend/gpu/kernels/grid.h"

namespace rabbet::gpu {

// The rows and the depth that a warp multiplies in one instruction.
constexpr int64_t kFragment = 16;

// Declares `memory`, `warp`, `lane`, and the helpers over PTX, whose halves may be bfloat16.
void use_tensor_cores(Writer& k, DType halves = DType::f16);
// Declares `two_terms`, which gives two floats as halves, and what those lose of them.
void declare_two_terms(Writer& k);
// For warp groups: `describe`, which names a tile in shared memory, and products with panels.
void declare_describe(Writer& k);
void use_panel_products(Writer& k);
// The start of a warp group's instruction, for sum[64 x columns]. `operands` follow in its text,
// numbered from `columns` / 2 on, and the inputs follow all that.
std::string warp_group_product(int64_t columns, std::string_view operands);

// Puts a vector of halves at `to` in shared memory, or zeros where the point's guard fails. They
// are there after `commit` and `await_all_but`. `locate` declares and gives the point of each
// `part` of `width` elements. With `remainders`, what the halves lose goes LOW elements further.
void stage(Writer& k, ValueId value, std::string_view to, int64_t width,
           const std::function<Point()>& locate, bool remainders = false, DType dtype = DType::f16);

}  // namespace rabbet::gpu
