// What the tensor-core kernels share. They are CUDA's alone, for compute capability 8.0 and later.
#pragma once

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

// Halves in a 16-byte vector.
constexpr int64_t kHalves = 8;

// Declares `memory`, `warp`, `lane`, and the helpers over PTX.
void use_tensor_cores(Writer& k);

// Puts the point's elements at `to` in shared memory as halves, or zeros where its guard fails.
// They are there after `commit` and `await_all_but`. With `remainders`, what the halves lose goes
// LOW elements further.
void stage(Writer& k, ValueId value, const Point& point, std::string_view to,
           bool remainders = false);

}  // namespace rabbet::gpu
