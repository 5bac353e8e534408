// Turns a model's plans into kernels and weights on a device, which the plans share.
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
    std::shared_ptr<DeviceWeight> weight;
  };

  std::vector<History*> histories_of(const Plan& plan);
  CompiledStep write(const Plan& plan, size_t step, History& history, size_t choice = 0) const;
  // False if a kernel cannot run in groups as large as it was written for.
  bool build(std::span<CompiledStep> steps);
  void upload_weights(const Plan& plan, std::span<CompiledStep> steps);
  void fill(const Graph& graph, std::span<const EmptyWeight> weights);
  void tune(const Plan& plan, std::span<CompiledStep> steps, std::span<History* const> histories);

  Device& device_;
  WriterOptions options_;
  int threads_;
  std::unordered_map<uint64_t, History> histories_;
  std::unordered_map<std::string, std::weak_ptr<const LoadedKernel>> kernels_;  // By source.
  WeightCache<WeightKey> weights_;
};

}  // namespace rabbet::gpu
