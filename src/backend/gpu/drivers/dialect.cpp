#include "backend/gpu/drivers/dialect.h"

namespace rabbet::gpu {

const Dialect kOpenCl{
    .extension = "cl",
    .preamble = "#pragma OPENCL FP_CONTRACT OFF\n",
    .kernel = "kernel __attribute__((reqd_work_group_size({0}, 1, 1)))",
    .function = "static inline",
    .global = "global ",
    .local = "local",
    .restricted = "restrict",
    .thread = "get_local_id(0)",
    // A launch of some groups gives the first one's number as its offset.
    .group = "get_group_id(0) + get_global_offset(0)",
    .barrier = "barrier(CLK_LOCAL_MEM_FENCE);",
    .global_barrier = "barrier(CLK_GLOBAL_MEM_FENCE);",
    .atomic_max = "atomic_max",
    .enable_doubles = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable",
    .half_to_float = "return vload_half(0, (const half*)&a);",
    .float_to_half = "ushort bits;\nvstore_half_rte(a, 0, (half*)&bits);\nreturn bits;",
    .float_to_bfloat = R"(const uint bits = as_uint(a);
return a != a ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;)",
    .quick_exp = "return exp(a);",
    .quick_reciprocal = "return 1 / a;",
    .power_of_two = "return exp2(a);",
    .float_to_byte = "",
    .shuffle = "",
};

const Dialect kCuda{
    .extension = "cu",
    .preamble = R"(typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define mad fma
)",
    .kernel = R"(extern "C" __global__ __launch_bounds__({0}, {1}))",
    .function = "__device__ inline",
    .global = "",
    .local = "__shared__",
    .restricted = "__restrict__",
    // The masks tell the compiler that these are not negative, which shortens their divisions.
    .thread = "threadIdx.x & 1023",
    .group = "blockIdx.x & 0x7fffffff",
    .barrier = "__syncthreads();",
    .global_barrier = "__syncthreads();",
    .atomic_max = "atomicMax",
    .enable_doubles = "",
    .half_to_float = R"(float real;
asm("cvt.f32.f16 %0, %1;" : "=f"(real) : "h"(a));
return real;)",
    .float_to_half = R"(ushort bits;
asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(a));
return bits;)",
    .float_to_bfloat = R"(#if __CUDA_ARCH__ >= 800
ushort bits;
asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(a));
return bits;
#else
const uint bits = __float_as_uint(a);
return a != a ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif)",
    .quick_exp = R"(asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(a) : "f"(a * 1.442695f));
return a;)",
    .quick_reciprocal = R"(asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
return a;)",
    .power_of_two = R"(asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
return a;)",
    .float_to_byte = R"(int whole;
asm("cvt.rzi.{0}8.f32 %0, %1;" : "=r"(whole) : "f"(a));
return whole;)",
    .shuffle = "__shfl_xor_sync(0xffffffff, {0}, {1})",
};

}  // namespace rabbet::gpu
