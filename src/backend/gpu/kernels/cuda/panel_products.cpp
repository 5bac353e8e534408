// Four warps multiply 64 rows by a panel in shared memory, on Hopper.
#include "backend/gpu/kernels/cuda/tensor_cores.h"

namespace rabbet::gpu {
namespace {

constexpr std::string_view kPanelProducts =
    R"cuda(#define FOUR(i) "+f"(sum[i][0]), "+f"(sum[i][1]), "+f"(sum[i][2]), "+f"(sum[i][3])
#define SUMS FOUR(0), FOUR(1), FOUR(2), FOUR(3), FOUR(4), FOUR(5), FOUR(6), FOUR(7)
#define MULTIPLY "wgmma.mma_async.sync.aligned.m64n64k16.f32." HALF "." HALF " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "

// sum[64x64] = a[64x16] b[16x64], perhaps plus sum. The panel's lines are the columns of b.
__device__ inline void multiply_columns(float (*sum)[4], ulong a, ulong b, bool adds) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %34, 0; " MULTIPLY "%32, %33, p, 1, 1, 0, 0; }" : SUMS : "l"(a), "l"(b), "r"((int)adds));
}
// sum += a b, where the lines are the rows of b. The registers of a may not be wanted again: CUDA 13.0 overwrites them.
__device__ inline void multiply_add_rows(float (*sum)[4], const uint* a, ulong b) {
  asm volatile(MULTIPLY "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;" : SUMS : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

// Keeps the compiler from moving the work on these across this place.
template <int kCount>
__device__ inline void pin(float (&sum)[kCount][4]) {
  EACH(i, kCount) asm volatile("" : FOUR(i));
}
__device__ inline void start_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kCount>
__device__ inline void await_products(float (&sum)[kCount][4]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(sum);
})cuda";

constexpr std::string_view kStageBarriers =
    R"cuda(__device__ inline void open_barrier(ulong* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
__device__ inline void arrive(ulong* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}
__device__ inline void arrive_and_expect(ulong* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes) : "memory");
}
__device__ inline void await_round(ulong* barrier, uint round) {
  for (uint done = 0; !done;) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
    : "=r"(done) : "r"(shared_address(barrier)), "r"(round & 1) : "memory");
  }
})cuda";

}  // namespace

void declare_describe(Writer& k) {
  k.function("ulong", "describe", "const ushort* tile",
             "// Lines of 128 bytes, permuted as `place` does it, in blocks of eight.\n"
             "return shared_address(tile) / 16 | 1ul << 16 | 64ul << 32 | 1ul << 62;");
}

std::string warp_group_product(int64_t columns, std::string_view operands) {
  std::string places, sums;
  for (int64_t i = 0; i < columns / 2; ++i) {
    places += fmt::format("{}%{}", i > 0 ? ", " : "", i);
    sums += fmt::format("{}\"+f\"(sum[{}][{}])",
                        i == 0       ? ""
                        : i % 4 == 0 ? ",\n"
                                     : ", ",
                        i / 4, i % 4);
  }
  return fmt::format(R"cuda(asm volatile("wgmma.mma_async.sync.aligned.m64n{}k16.f32." HALF "." HALF
    " {{{}}}, {};"
    : {}
    : )cuda",
                     columns, places, operands, sums);
}

void declare_tile_product(Writer& k, int64_t columns) {
  declare_describe(k);
  k.function("void", "multiply_add_together", "float (*sum)[4], ulong a, ulong b",
             warp_group_product(
                 columns, fmt::format("%{}, %{}, 1, 1, 1, 0, 0", columns / 2, columns / 2 + 1)) +
                 R"("l"(a), "l"(b));)");
}

void use_stage_barriers(Writer& k) { k.declare(kStageBarriers); }

void use_panel_products(Writer& k) {
  declare_describe(k);
  k.declare(kPanelProducts);
}

}  // namespace rabbet::gpu
