#pragma once

#include "runtime/frame.h"

namespace rabbet {

// The host of one context. A function that is run from inside another gets a frame of its own,
// since the outer one's arena is still in use.
class Runner : public Host {
 public:
  Runner(Compiler& compiler, PlanCache& cache, uint64_t seed);

  Frame& outermost() { return outermost_; }
  const Ledger& ledger() const { return ledger_; }

  // Surrounds a run of the outermost frame. With a memory limit the ledger holds the run to it, and
  // afterwards no plan stays alive through this context. A run that `measures` keeps its path.
  class Accounting {
   public:
    Accounting(Runner& runner, bool measures);
    ~Accounting();
    Accounting(const Accounting&) = delete;
    Accounting& operator=(const Accounting&) = delete;

   private:
    Runner& runner_;
    Budget::Scope nothing_outer_{nullptr};
    std::optional<Ledger::Run> run_;
  };

  // A seed brings back the random numbers that followed when it was read.
  uint64_t seed() const { return random_; }
  void seed(uint64_t seed) { random_ = seed; }

  std::vector<Tensor> run(const Function& function, std::span<const Tensor> inputs) override;
  uint64_t random() override;

 private:
  void shed();
  int64_t weight_bytes() const;

  Compiler& compiler_;
  PlanCache& cache_;
  Ledger ledger_;
  Frame outermost_;
  std::deque<Frame> inner_;
  size_t depth_ = 0;
  uint64_t random_;
};

}  // namespace rabbet
