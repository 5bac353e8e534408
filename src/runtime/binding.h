// Runs an entry on the caller's tensors, wherever they lie.
#pragma once

#include "runtime/context.h"
#include "runtime/signature.h"

namespace rabbet {

// A run reads `now` and writes `next`, and only then do the two change places.
struct State {
  State() = default;
  explicit State(const Source& source);
  void reset(const Source& source) { reset(source, 0, now.size()); }
  void reset(const Source& source, size_t first, size_t count);

  std::vector<Cell> now, next;
};

class Session {
 public:
  Session(const Entry& entry, Compiler& compiler, PlanCache& cache, std::optional<uint64_t> seed,
          std::optional<double> timeout = {});

  // As Context::run.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, State& state,
           const std::atomic<bool>* cancel = nullptr);
  // Goes as far as the last segment, so that the outermost frame knows the whole plan.
  void plan(std::span<const Tensor> inputs, const State& state);

  // Starts the random numbers again, if there is a seed.
  void reset();
  std::optional<double> timeout() const { return timeout_; }
  Runner& runner() { return runner_; }

 private:
  std::span<const Type> start(std::span<const Tensor> inputs, const State& state);
  void finish(std::span<const Type> types, std::span<const Tensor> outputs, State& state);
  bool can_write(const Tensor& output) const;

  const Entry& entry_;
  std::optional<uint64_t> seed_;
  std::optional<double> timeout_;
  Runner runner_;
  std::vector<const Tensor*> operands_, results_;
  // Stand-ins for tensors that are not aligned, or that overlap others.
  std::vector<Cell> input_copies_, output_copies_;
  std::vector<Tensor> made_;  // New outputs, until the run has succeeded.
};

}  // namespace rabbet
