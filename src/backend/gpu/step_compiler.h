// Turns a model's plans into kernels and weights on a device, which the plans share. Safe from many
// threads.
#pragma once

#include <unordered_map>

#include "backend/gpu/executable.h"
#include "backend/weight_cache.h"

namespace rabbet::gpu {

class StepCompiler {
 public:
  StepCompiler(Device& device, const BackendOptions& options);

  std::vector<CompiledStep> compile(const Plan& plan);

 private:
  // One that has memory, and the anchor of a kernel that reads it.
  struct EmptyWeight {
    const Node* anchor;
    const Parameter* parameter;
    std::shared_ptr<const DeviceWeight> weight;
  };
  struct SharedHistory {
    History prelude, history;
    std::mutex mutex;
  };

  // These have options for each step.
  std::vector<CompiledStep> compile(const Plan& plan, std::span<WriterOptions> options);
  std::vector<CompiledStep> write(const Plan& plan, std::span<const WriterOptions> options);
  // False if a kernel cannot run in groups as large as it was written for; its step's options then
  // ask for smaller ones.
  bool load(KernelCache& kernels, std::span<const CompiledStep> steps,
            std::span<WriterOptions> options) const;
  // True if it has made other choices in the options.
  bool tune(const Plan& plan, std::span<const CompiledStep> steps,
            std::span<WriterOptions> options);

  SharedHistory& history_of(uint64_t key);
  void upload_weights(const Plan& plan, std::span<CompiledStep> steps);
  void fill(const Graph& graph, std::span<const EmptyWeight> weights);

  Device& device_;
  const WriterOptions options_;
  const int threads_;
  KernelCache kernels_;
  WeightCache<WeightKey> weights_;
  std::mutex filling_, histories_mutex_;
  std::unordered_map<uint64_t, SharedHistory> histories_;
};

}  // namespace rabbet::gpu
