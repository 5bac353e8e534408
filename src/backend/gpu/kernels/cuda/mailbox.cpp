// Floats that a cluster's groups send to each other. That takes no fence, as a barrier would.
#include "backend/gpu/kernels/cuda/kernels.h"

namespace rabbet::gpu {
namespace {

constexpr std::string_view kMailbox =
    R"cuda(__device__ inline uint address_in(int rank, const void* own) {
  uint address = __cvta_generic_to_shared(own);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

__device__ inline void expect_post(ulong* mailbox, uint floats) {
  const uint address = __cvta_generic_to_shared(mailbox);
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(address) : "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(4 * floats) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ inline void post(int rank, ulong* mailbox, float* to, float value) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
  ::"r"(address_in(rank, to)), "r"(__float_as_uint(value)), "r"(address_in(rank, mailbox)) : "memory");
}

__device__ inline void await_post(ulong* mailbox) {
  const uint address = __cvta_generic_to_shared(mailbox);
  for (uint done = 0; !done;) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
    : "=r"(done) : "r"(address) : "memory");
  }
})cuda";

}  // namespace

void open_mailbox(Writer& k, int64_t groups, std::string_view floats) {
  k.attribute(fmt::format("__cluster_dims__({})", groups));
  k.declare(kMailbox);
  k.line("__shared__ ulong mailbox;\nif (thread == 0) expect_post(&mailbox, {});", floats);
  k.text(R"(asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");)");
}

void await_cluster(Writer& k) { k.text(R"(asm volatile("barrier.cluster.wait;" ::: "memory");)"); }

}  // namespace rabbet::gpu
