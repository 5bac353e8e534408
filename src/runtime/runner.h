#pragma once

#include "runtime/binding.h"
#include "runtime/block_pool.h"
#include "runtime/frame.h"

namespace rabbet {

// All that one thread needs to run a model, its state apart: a context has one, and `Model::run`
// borrows one. A function that is run from inside another gets a frame of its own, since the outer
// one's arena is still in use.
class Runner : public Host {
 public:
  // Without a seed, the random numbers start anywhere.
  Runner(Compiler& compiler, PlanCache& cache, std::optional<uint64_t> seed,
         std::optional<double> timeout = {});

  // As Context::run.
  void run(const SignatureFunction& signature, std::span<const Tensor> inputs,
           std::span<Tensor> outputs, State& state, const std::atomic<bool>* cancel = nullptr);
  // Does the work of a run, but changes neither the state nor the random numbers.
  void rehearse(const SignatureFunction& signature, std::span<const Tensor> inputs, State& state);
  // Goes as far as the last segment, so that the outermost frame knows the whole plan.
  void plan(const SignatureFunction& signature, std::span<const Tensor> inputs, const State& state);

  // Starts the random numbers again, if there is a seed.
  void reset_random() { random_ = seed_.value_or(random_); }
  void reseed(uint64_t seed) { random_ = seed; }

  Frame& outermost() { return outermost_; }
  const Ledger& ledger() const { return ledger_; }

  void run(const Function& function, Tensors inputs, const Placer& place) override;
  std::vector<Tensor> run_into_new(const Function& function, Tensors inputs);
  // Runs a function that takes a signature's operands, into new tensors.
  std::vector<Tensor> run(const Function& function, const SignatureFunction& signature,
                          std::span<const Tensor> inputs, const State& state);
  std::shared_ptr<std::byte> allocate(int64_t bytes) override;
  uint64_t random() override;
  StringTable& strings() override { return binding_.strings(); }

 private:
  class Accounting;

  std::span<const Type> start(const SignatureFunction& signature, std::span<const Tensor> inputs,
                              const State& state);
  void shed();
  int64_t weight_bytes() const;

  Compiler& compiler_;
  PlanCache& cache_;
  std::optional<uint64_t> seed_;
  std::optional<double> timeout_;
  Ledger ledger_;
  Frame outermost_;
  std::deque<Frame> inner_;
  size_t depth_ = 0;
  uint64_t random_;
  Binding binding_;
  BlockPool blocks_;
};

}  // namespace rabbet
