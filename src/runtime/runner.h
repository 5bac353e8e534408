#pragma once

#include "runtime/frame.h"

namespace rabbet {

// The host of one context. A function that is run from inside another gets a frame of its own,
// since the outer one's arena is still in use.
class Runner : public Host {
 public:
  Runner(Compiler& compiler, PlanCache& cache, uint64_t seed)
      : compiler_(compiler), cache_(cache), outermost_(compiler, cache, *this), random_(seed) {}

  Frame& outermost() { return outermost_; }
  // A seed brings back the random numbers that followed when it was read.
  uint64_t seed() const { return random_; }
  void seed(uint64_t seed) { random_ = seed; }

  std::vector<Tensor> run(const Function& function, std::span<const Tensor> inputs) override;
  uint64_t random() override;

 private:
  Compiler& compiler_;
  PlanCache& cache_;
  Frame outermost_;
  std::deque<Frame> inner_;
  size_t depth_ = 0;
  uint64_t random_;
};

}  // namespace rabbet
