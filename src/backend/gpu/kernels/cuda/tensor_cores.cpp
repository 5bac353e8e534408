#include "backend/gpu/kernels/cuda/tensor_cores.h"

#include <algorithm>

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
  asm("mma.sync.aligned.m16n8k16.row.col.f32." HALF "." HALF ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
  : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
  : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

__device__ inline uint two_halves(float low, float high) {
  uint bits;
  asm("cvt.rn." HALF "x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Vector {
  T part[kCount];
};)cuda";

}  // namespace

void launch_spread(Writer& k, std::string name, int64_t groups, int64_t threads, int64_t bytes,
                   bool few_groups) {
  if (few_groups && k.limits.dependent_launch) {
    bytes = std::max(bytes, k.limits.local_bytes / 2 + 1);
    k.text("// Each group has a multiprocessor to itself.");  // A kernel is known by its text.
  }
  k.launch(std::move(name), groups, threads, bytes);
}

void use_tensor_cores(Writer& k, DType halves) {
  k.declare(fmt::format("#define HALF \"{}\"", suffix(halves)));
  k.declare(kHelpers);
  k.text(
      "extern __shared__ __align__(1024) uint4 memory[];\nconst int warp = thread / 32, lane = "
      "thread % 32;");
}

void declare_two_terms(Writer& k, DType halves) {
  k.function(
      "void", "two_terms", "uint& halves, uint& lost, const float* two",
      fmt::format("halves = two_halves(two[0], two[1]);\n"
                  "lost = two_halves(two[0] - {}, two[1] - {});",
                  unpacked(k, halves, "(ushort)halves"), unpacked(k, halves, "(halves >> 16)")));
}

void stage(Writer& k, ValueId value, std::string_view to, int64_t width,
           const std::function<Point()>& locate, DType halves, bool remainders) {
  const std::string_view vectors =
      remainders ? "Vector<ushort, 8> halves, lost;" : "Vector<ushort, 8> halves;";
  const bool whole = width == kHalves;
  if (!whole) k.line("{}\nEACH(part, {}) {{", vectors, kHalves / width);
  const Point point = locate();
  if (whole && !remainders && k.is_vector(value, point, halves)) {
    return k.line("copy_async({}, {}, {});", to, k.address(value, point), point.guard);
  }
  if (whole) k.text(vectors);
  const std::string at = whole ? "part[j]" : fmt::format("part[part * {} + j]", width);
  const std::string element = fmt::format("{} ? {} : 0", point.guard, k.read(value, point));
  k.line("EACH(j, {}) halves.{} = {};", width, at, packed(k, halves, element));
  if (remainders) {
    const std::string kept = unpacked(k, halves, "halves." + at);
    k.line("EACH(j, {}) lost.{} = {};", width, at,
           packed(k, halves, fmt::format("({}) - {}", element, kept)));
  }
  if (!whole) k.close();
  k.line("*(Vector<ushort, 8>*)({}) = halves;", to);
  if (remainders) k.line("*(Vector<ushort, 8>*)({} + LOW) = lost;", to);
}

}  // namespace rabbet::gpu
