// A model's kernels on a device, which its plans share. Safe from many threads: one waits only for
// a kernel that it needs.
#pragma once

#include <atomic>
#include <unordered_map>

#include "backend/gpu/drivers/device.h"

namespace rabbet::gpu {

struct Kernel {
  KernelCode code;
  std::shared_ptr<const LoadedKernel> loaded;
  std::atomic<bool> is_loaded = false;
  std::mutex loading;
  // For each operation, when it was last timed; 0 if it never was.
  std::atomic<double> seconds = 0;
};

class KernelCache {
 public:
  KernelCache(Device& device, int threads) : device_(device), threads_(threads) {}

  // The one kernel with that code, which may not be loaded yet.
  std::shared_ptr<Kernel> find(KernelCode code);
  // Reads from the disk, or else compiles, those that are not loaded.
  void load(std::span<Kernel* const> kernels);

 private:
  // A kernel outlives its plans, since the next size is likely to want it, while there are so few.
  static constexpr size_t kMostKept = 1024;

  Device& device_;
  const int threads_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Kernel>> kernels_;  // By source, as written.
  size_t sweep_at_ = kMostKept;
};

}  // namespace rabbet::gpu
