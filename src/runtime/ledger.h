#pragma once

#include <functional>

#include "base/budget.h"
#include "compile/compiler.h"
#include "compile/plan_cache.h"

namespace rabbet {

// Holds one context, with what it shares of its model, to the memory limit. The planner fits each
// plan to the limit alone; this sees to their sum, and to what no plan can foresee: host code's
// tensors, and those of folding and packing. It makes room by dropping what can be made again.
class Ledger {
 public:
  struct Owner {
    // Lets go of the memory and the plans that the run is not using.
    std::function<void()> shed;
    // Of the plans that the run has reached.
    std::function<int64_t()> weight_bytes;
  };
  Ledger(const Compiler& compiler, PlanCache& cache, Owner owner);

  // Counts a run as being in progress while it lives.
  class Open {
   public:
    explicit Open(Ledger& ledger);
    ~Open();
    Open(const Open&) = delete;
    Open& operator=(const Open&) = delete;

   private:
    Ledger& ledger_;
    Budget::Scope scope_;
  };

  Budget* running() { return &running_; }
  // Null if there is no limit, and the ledger only measures.
  Budget* planning() { return limit_ > 0 ? &planning_ : nullptr; }

  // What the context's runs hold, weights apart; and the most since `restart_peak`.
  int64_t run_bytes() const { return *running_.tensors; }
  int64_t peak_bytes() const { return peak_; }
  void restart_peak() { peak_ = run_bytes(); }
  const Owner& owner() const { return owner_; }

 private:
  struct Account : Budget {
    explicit Account(Ledger& ledger) : ledger(ledger) {}
    Charge take(Use use, int64_t bytes) override;

    Ledger& ledger;
    Meter tensors = std::make_shared<std::atomic<int64_t>>(0);
  };
  void make_room(int64_t bytes, bool planning);
  int64_t idle_copy_bytes();

  const Compiler& compiler_;
  PlanCache& cache_;
  Owner owner_;
  int64_t limit_;
  Account running_{*this}, planning_{*this};
  int64_t peak_ = 0, run_start_ = 0;
  std::optional<int64_t> idle_copy_bytes_;  // Until more is packed.
};

}  // namespace rabbet
