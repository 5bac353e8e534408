// All that the GPU backend needs of a driver.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "backend/gpu/writer/dialect.h"
#include "base/fork_mutex.h"

namespace rabbet {

namespace gpu {
class Device;
}

class DeviceMemory {
 public:
  DeviceMemory(gpu::Device& device, size_t bytes) : device(device), bytes(bytes) {}
  virtual ~DeviceMemory() = default;

  // Null if the host cannot reach this memory.
  virtual void* map() = 0;
  virtual void unmap(void* host) = 0;
  void expect_unmapped() const;

  gpu::Device& device;
  const size_t bytes;
  // Equal identities mean that a recorded launch needs no update.
  uint64_t identity = 0;
  // False if it does not start at a multiple of kVectorBytes.
  bool aligned = true;
  std::atomic<bool> mapped = false;
};

namespace gpu {

// The widest load or store of any kernel.
constexpr int64_t kVectorBytes = 16;

struct Limits {
  int64_t units = 1;  // Multiprocessors or cores.
  int64_t group_threads = 256;
  int64_t local_bytes = 32 << 10;
  bool doubles = false;
  bool cpu = false;  // Compiling is slow, and literal extents gain little.
  bool tensor_cores = false, clusters = false, dependent_launch = false;
  bool warp_groups = false;     // Four warps multiply straight from shared memory.
  bool partial_launch = false;  // A launch can run some of its groups alone.
  bool fused_attention = true;  // Otherwise it runs as products and a softmax.
};

struct KernelCode {
  std::string name, source;
  int64_t threads = 1;        // In a group.
  int64_t dynamic_bytes = 0;  // Local memory that is given at launch.
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  int64_t thread_limit = 0;  // The largest group that it can run in.
};

// A buffer, or else a number.
struct Argument {
  const DeviceMemory* memory = nullptr;
  int32_t number = 0;
};

struct Launch {
  std::shared_ptr<const Kernel> kernel;
  int64_t groups = 1;
  std::vector<Argument> arguments;
};

// Launches that run one after the other, on the queue that recorded them.
class Recording {
 public:
  virtual ~Recording() = default;
  // Gives a launch other buffers.
  virtual void update(size_t position, const Launch& launch) = 0;
  virtual void replay() = 0;
  // Runs one launch's groups from `first` on: all of them, unless `Limits::partial_launch`.
  virtual void launch(size_t position, int64_t first, int64_t groups) = 0;
  // Replays, waits, and gives the seconds of each launch.
  virtual std::vector<double> time() = 0;
};

// Work runs in order. Host memory must stay as it is until `finish`. For one thread at a time.
class Queue {
 public:
  virtual ~Queue() = default;
  virtual void upload(const DeviceMemory& to, const void* from, size_t bytes) = 0;
  virtual void download(void* to, const DeviceMemory& from, size_t bytes) = 0;
  virtual void copy(const DeviceMemory& to, const DeviceMemory& from, size_t bytes) = 0;
  virtual std::unique_ptr<Recording> record(std::span<const Launch> launches) = 0;
  virtual void finish() = 0;
};

// Safe from any thread. It lives as long as the process, so that models can share tensors.
class Device {
 public:
  virtual ~Device() = default;

  // Names the compiler, its options, the device and the driver.
  virtual std::string toolchain() = 0;
  virtual std::string compile(const KernelCode& code) = 0;
  virtual std::shared_ptr<const Kernel> load(const KernelCode& code, const std::string& binary) = 0;

  // With `shared`, the kind of memory that the host maps most cheaply.
  virtual std::shared_ptr<DeviceMemory> allocate(size_t bytes, bool shared = false) = 0;
  // Memory over the host's own, or null if the device cannot do that.
  virtual std::shared_ptr<DeviceMemory> import(void* host, size_t bytes) = 0;
  virtual std::unique_ptr<Queue> queue() = 0;

  std::string name;  // "opencl:0"
  const Dialect* dialect = nullptr;
  Limits limits;
  // For copies outside a run; made when first wanted.
  std::unique_ptr<Queue> spare_queue;
  ForkMutex spare_mutex{ForkMutex::Fork::passes};
};

// A kind of driver.
struct Driver {
  std::string_view name;
  // What each device calls itself; fails if the driver is absent.
  std::vector<std::string> (*list)();
  // Fails unless our kernels can be made for the device and run on it.
  void (*check)(int index);
  std::unique_ptr<Device> (*open)(int index);
};
extern const Driver kOpenClDriver, kCudaDriver;

// By a name such as "opencl" or "cuda:1".
Device& open_device(std::string_view name);

}  // namespace gpu
}  // namespace rabbet
