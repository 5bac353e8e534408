// How each kernel language spells the few things in which the languages differ.
#pragma once

#include <rabbet/tensor.hpp>

namespace rabbet::gpu {

struct Dialect {
  std::string_view extension, preamble;
  std::string_view kernel;    // Before a kernel's name; {0} threads a group, {1} groups a unit.
  std::string_view function;  // Before a helper.
  std::string_view global, local, restricted;
  std::string_view thread, group, barrier;
  std::string_view global_barrier;  // The group's writes to global memory are seen after it.
  std::string_view atomic_max;      // Of an int in local memory.
  std::string_view enable_doubles;
  // Bodies of functions of `a`.
  std::string_view half_to_float, float_to_half, float_to_bfloat;
  std::string_view quick_exp, quick_reciprocal, power_of_two;
  // Another: a float toward zero and into the range of {0}8, which is s8 or u8; NaN gives 0. Empty
  // if there is no instruction for it.
  std::string_view float_to_byte;
  // The value {0} of the thread whose number differs by the bits {1}; empty if there are no warps.
  std::string_view shuffle;
};

extern const Dialect kOpenCl, kCuda;

constexpr int64_t kWarp = 32;

}  // namespace rabbet::gpu
