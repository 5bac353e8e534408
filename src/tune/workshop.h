#pragma once

#include <rabbet/quantize.hpp>

#include "base/thread_pool.h"
#include "runtime/runner.h"

namespace rabbet::tune {

// The threads, the matrix products and the display of progress that one job works with.
class Workshop {
 public:
  explicit Workshop(const QuantizeOptions& options);

  const QuantizeOptions& options() const { return options_; }
  // For the models that it loads.
  Options run_options() const { return {.threads = options_.threads, .seed = 0}; }

  // Fails if the job is cancelled.
  void show(std::string_view stage, int64_t done, int64_t total) const;
  void in_parallel(int64_t tasks, const std::function<void(int64_t task)>& work);

  // These take float32, and run on the CPU's kernels. a[B,M,K], b[B,N,K] -> a b', [B,M,N].
  Tensor product(const Tensor& a, const Tensor& b);
  // sums[B,K,K], x[B,M,K] -> sums + x' x
  Tensor add_squares(const Tensor& sums, const Tensor& x);

 private:
  const QuantizeOptions& options_;
  ThreadPool pool_;
  Compiler compiler_;
  PlanCache plans_;
  Runner runner_;
};

}  // namespace rabbet::tune
