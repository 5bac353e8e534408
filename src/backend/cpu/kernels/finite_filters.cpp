#include "backend/cpu/kernels/finite_filters.h"

#include <algorithm>
#include <bit>

#include "backend/cpu/families.h"

namespace rabbet::cpu {
namespace {

bool are_finite(const float* first, int64_t count, int64_t stride) {
  constexpr uint32_t kExponent = 0x7f800000, kLowestOfIt = 0x00800000, kSign = 0x80000000;
  uint32_t carries = 0;  // Only an exponent of all ones carries into the sign.
  for (int64_t i = 0; i < count; ++i)
    carries |= (std::bit_cast<uint32_t>(first[i * stride]) & kExponent) + kLowestOfIt;
  return (carries & kSign) == 0;
}

class FiniteFiltersKernel : public Kernel {
 public:
  FiniteFiltersKernel(const Site& site, std::unique_ptr<Kernel> fast)
      : fast_(std::move(fast)),
        plain_(make_plain(site)),
        filters_(site.operand(site.stage.anchor.inputs[1])),
        lines_(filters_.shape.begin(), filters_.shape.end()) {
    const auto step = [&](int64_t axis) {
      return lines_[axis] > 1 ? std::abs(filters_.strides[axis]) : INT64_MAX;
    };
    inner_ = std::ranges::min(iota(std::ssize(lines_)), {}, step);
    lines_[inner_] = 1;
    tasks = fast_->tasks;
    early_tasks = 1;
    scratch_bytes = std::max(fast_->scratch_bytes, plain_->scratch_bytes);
    shared_bytes = 1;
  }

  void run_early(const Worker& worker, int64_t /*task*/) const override {
    *worker.shared = std::byte{is_finite(filters_.data<float>(worker), 0)};
  }

  void run(const Worker& worker, int64_t task) const override {
    if (*worker.shared != std::byte{0}) return fast_->run(worker, task);
    if (task == 0) plain_->run(worker, 0);
  }

 private:
  bool is_finite(const float* first, size_t axis) const {
    if (axis == lines_.size())
      return are_finite(first, filters_.shape[inner_], filters_.strides[inner_]);
    for (int64_t i = 0; i < lines_[axis]; ++i) {
      if (!is_finite(first + i * filters_.strides[axis], axis + 1)) return false;
    }
    return true;
  }

  std::unique_ptr<Kernel> fast_, plain_;
  Operand filters_;
  Shape lines_;  // The filters' shape, but for the axis along which they lie closest.
  int64_t inner_;
};

}  // namespace

std::unique_ptr<Kernel> for_finite_filters(const Site& site, std::unique_ptr<Kernel> kernel) {
  const ValueIds& inputs = site.stage.anchor.inputs;
  if (inputs.size() < 2 || site.graph.constant(inputs[1])) return kernel;
  return std::make_unique<FiniteFiltersKernel>(site, std::move(kernel));
}

}  // namespace rabbet::cpu
