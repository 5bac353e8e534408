// What the tensor-core kernels share. They are CUDA's alone, for compute capability 8.0 and later.
#pragma once

#include "backend/gpu/kernels/grid.h"

namespace rabbet::gpu {

// The rows and the depth that a warp multiplies in one instruction.
constexpr int64_t kFragment = 16;

// Groups that start early go wherever there is room, and would crowd some multiprocessors while
// others idle. So a kernel that has at most one for each asks for over half of the shared memory.
void launch_spread(Writer& k, std::string name, int64_t groups, int64_t threads, int64_t bytes,
                   bool few_groups);

// Declares `memory`, `warp`, `lane`, and the helpers over PTX, whose halves may be bfloat16.
void use_tensor_cores(Writer& k, DType halves = DType::f16);
// Declares `two_terms`, which gives two floats as halves, and what those lose of them.
void declare_two_terms(Writer& k, DType halves);
// For warp groups: `describe`, which names a tile in shared memory, and products with panels.
void declare_describe(Writer& k);
void use_panel_products(Writer& k);
// Declares `multiply_add_together(sum, a, b)` for sum[64 x columns], with both in shared memory.
void declare_tile_product(Writer& k, int64_t columns);
// Declares the helpers of the barriers that guard the copy engine's stages.
void use_stage_barriers(Writer& k);
// The start of a warp group's instruction, for sum[64 x columns]. `operands` follow in its text,
// numbered from `columns` / 2 on, and the inputs follow all that.
std::string warp_group_product(int64_t columns, std::string_view operands);

// Puts a vector of halves at `to` in shared memory, or zeros where the point's guard fails. They
// are there after `commit` and `await_all_but`. `locate` declares and gives the point of each
// `part` of `width` elements. With `remainders`, what the halves lose goes LOW elements further.
void stage(Writer& k, ValueId value, std::string_view to, int64_t width,
           const std::function<Point()>& locate, DType halves, bool remainders = false);

}  // namespace rabbet::gpu
