#include "backend/gpu/kernels/kernels.h"

namespace rabbet::gpu {
namespace {

template <class T>
concept Writable = requires(Writer& k, const T& op) { write(k, op); };

}  // namespace

bool has_kernel(const Op& op) {
  return std::visit([]<class T>(const T&) { return Writable<T>; }, op);
}

WrittenKernel write_prelude(const Plan& plan, size_t step, const WriterOptions& options,
                            History& history) {
  if (plan.steps[step].stages[0].anchor.as<CacheStep>()) history = {.varied = true};
  Writer k(plan, step, options, history);
  if (k.result().size() == 0) return {};
  std::visit(
      [&](const auto& op) {
        if constexpr (requires { write_prelude(k, op); }) write_prelude(k, op);
      },
      k.stage.anchor.op);
  return k.finish();
}

// A CacheStep is known to meet many numbers of tokens, so those are arguments from the start.
WrittenKernel write_kernel(const Plan& plan, size_t step, const WriterOptions& options,
                           History& history) {
  if (plan.steps[step].stages[0].anchor.as<CacheStep>()) history = {.varied = true};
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
