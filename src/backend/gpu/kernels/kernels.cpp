#include "backend/gpu/kernels/kernels.h"

namespace rabbet::gpu {
namespace {

template <class T>
concept Writable = requires(Writer& k, const T& op) { write(k, op); };

}  // namespace

bool has_kernel(const Op& op) {
  return std::visit([]<class T>(const T&) { return Writable<T>; }, op);
}

WrittenKernel write_kernel(const Plan& plan, size_t step, const WriterOptions& options,
                           History& history) {
  Writer k(plan, step, options, history);
  if (k.result().size() == 0) return {};
  std::visit(
      [&]<class T>(const T& op) {
        if constexpr (Writable<T>) write(k, op);
      },
      k.stage.anchor.op);
  return k.finish();
}

}  // namespace rabbet::gpu
