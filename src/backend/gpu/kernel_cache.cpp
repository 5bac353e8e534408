#include "backend/gpu/kernel_cache.h"

#include "backend/gpu/disk_cache.h"
#include "backend/gpu/in_parallel.h"
#include "backend/gpu/writer/kernel_text.h"
#include "base/error.h"
#include "base/poll.h"

namespace rabbet::gpu {
namespace {

// Null if there is none, or if the driver refuses it, as one that has changed may.
std::shared_ptr<const LoadedKernel> load_cached(Device& device, const KernelCode& code,
                                                const std::string& key) {
  const std::optional<std::string> binary = read_cache(key);
  try {
    return binary ? device.load(code, *binary) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace

std::shared_ptr<Kernel> KernelCache::find(KernelCode code) {
  std::vector<std::shared_ptr<Kernel>> unused;  // The driver frees them after the lock.
  const std::lock_guard lock(mutex_);
  if (const auto found = kernels_.find(code.source); found != kernels_.end()) return found->second;
  if (kernels_.size() >= sweep_at_) {
    std::erase_if(kernels_, [&](const auto& entry) {
      return entry.second.use_count() == 1 && unused.emplace_back(entry.second);
    });
    sweep_at_ = kernels_.size() + kMostKept;
  }
  auto kernel = std::make_shared<Kernel>();
  std::string written = std::exchange(code.source, indented(code.source));
  kernel->code = std::move(code);
  kernels_.emplace(std::move(written), kernel);
  return kernel;
}

void KernelCache::load(std::span<Kernel* const> kernels) {
  std::vector<Kernel*> missing;
  for (Kernel* const kernel : kernels) {
    if (!kernel->is_loaded && std::ranges::count(missing, kernel) == 0) missing.push_back(kernel);
  }
  std::atomic<bool> cache_grew = false;
  in_parallel(std::ssize(missing), threads_, [&](size_t i) {
    Kernel& kernel = *missing[i];
    const auto turn = lock_watched(kernel.loading);
    if (kernel.is_loaded) return;
    const std::string key = device_.toolchain() + '\n' + kernel.code.source;
    kernel.loaded = load_cached(device_, kernel.code, key);
    if (!kernel.loaded) {
      const std::string binary = device_.compile(kernel.code);
      kernel.loaded = device_.load(kernel.code, binary);
      write_cache(key, binary);
      cache_grew = true;
    }
    kernel.is_loaded = true;
  });
  if (cache_grew) trim_cache();
}

}  // namespace rabbet::gpu
