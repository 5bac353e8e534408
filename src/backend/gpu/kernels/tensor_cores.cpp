#include "backend/gpu/kernels/tensor_cores.h"

namespace rabbet::gpu {
namespace {

constexpr std::string_view kHelpers =
    R"cuda(__device__ inline uint shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// Starts to copy 16 bytes, or zeros.
__device__ inline void copy_async(ushort* to, const ushort* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(wanted ? 16 : 0));
}
__device__ inline void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kGroups>
__device__ inline void await_all_but() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kGroups) : "memory");
}

// Four 8x8 matrices; each lane names one row.
__device__ inline void load_matrices(uint* to, const ushort* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
  : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)));
}
__device__ inline void load_transposed(uint* to, const ushort* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
  : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)));
}

// sum[16x8] += a[16x16] b[16x8]. A lane has columns lane % 4 * 2 and the next, of rows lane / 4 and 8 below.
__device__ inline void multiply_add(float* sum, const uint* a, const uint* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
  : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
  : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

__device__ inline uint two_halves(float low, float high) {
  uint bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Vector {
  T part[kCount];
};)cuda";

}  // namespace

void use_tensor_cores(Writer& k) {
  k.declare(kHelpers);
  k.text(
      "extern __shared__ __align__(1024) uint4 memory[];\nconst int warp = thread / 32, lane = "
      "thread % 32;");
}

void stage(Writer& k, ValueId value, const Point& point, std::string_view to, bool remainders) {
  if (!remainders && point.width == kHalves && k.is_vector(value, point, DType::f16)) {
    return k.line("copy_async({}, {}, {});", to, k.address(value, point), point.guard);
  }
  const std::string element = fmt::format("{} ? {} : 0", point.guard, k.read(value, point));
  k.line("Vector<ushort, {}> halves;", point.width);
  k.line("EACH(j, {}) halves.part[j] = {};", point.width, packed(k, DType::f16, element));
  k.line("*(Vector<ushort, {}>*)({}) = halves;", point.width, to);
  if (!remainders) return;
  const std::string lost =
      fmt::format("({}) - {}", element, unpacked(k, DType::f16, "halves.part[j]"));
  k.line("EACH(j, {}) halves.part[j] = {};", point.width, packed(k, DType::f16, lost));
  k.line("*(Vector<ushort, {}>*)({} + LOW) = halves;", point.width, to);
}

}  // namespace rabbet::gpu
