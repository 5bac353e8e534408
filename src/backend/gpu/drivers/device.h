// All that the GPU backend needs of a driver.
#pragma once

#include <array>
#include <mutex>
#include <optional>

#include "backend/gpu/drivers/dialect.h"
#include "backend/memory_space.h"
#include "base/fork_mutex.h"

namespace rabbet::gpu {

// The widest load or store of any kernel.
constexpr int64_t kVectorBytes = kDeviceAlignment;

struct DeviceLimits {
  int64_t units = 1;  // Multiprocessors or cores.
  int64_t group_threads = 256;
  int64_t local_bytes = 32 << 10;
  // Of a tile's inner loop. More gain a little, and are worth it where kernels compile in parallel.
  int64_t unrolled_terms = 4;
  bool fast_local = true;  // False where local memory is only a part of global memory.
  bool doubles = false;
  bool cpu = false;  // Compiling is slow, and literal extents gain little.
  bool tensor_cores = false, clusters = false, dependent_launch = false;
  bool warp_groups = false;     // Four warps multiply straight from shared memory.
  bool partial_launch = false;  // A launch can run some of its groups alone.
  bool writes_to_host = false;  // Shared memory is the host's, and mapping it does nothing.
  // False if the compiler gets loops with barriers wrong. Attention and Projections then run in
  // parts.
  bool barrier_loops = true;
};

struct KernelCode {
  std::string name, source;
  int64_t threads = 1;        // In a group.
  int64_t dynamic_bytes = 0;  // Local memory that is given at launch.
};

class LoadedKernel {
 public:
  virtual ~LoadedKernel() = default;
  int64_t thread_limit = 0;  // The largest group that it can run in.
};

// A tensor of halves in a buffer, from which Hopper's copy engine takes boxes. Their lines have 128
// bytes, permuted as warp groups read them. What lies outside is zero.
struct BoxSource {
  static constexpr int64_t kLine = 64;
  struct Axis {
    int64_t extent, pitch;  // In bytes, as is the offset.
    int64_t box = 1;
    // Of a window: its step, and how far its first and last places are after the first and last
    // pixel.
    int64_t step = 1, first = 0, last = 0;
  };
  std::vector<Axis> axes;  // The innermost first.
  int64_t offset = 0;
  // If there are any, a box is one tap of so many windows in a row, through all the images.
  int64_t windows = 0;
};

// A buffer, or else a number.
struct Argument {
  const DeviceMemory* memory = nullptr;
  int32_t number = 0;
  std::optional<BoxSource> boxes;  // Then the kernel gets the driver's description of them.
};

struct Launch {
  std::shared_ptr<const LoadedKernel> kernel;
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
  // Runs one launch's groups from `first` on: all of them, unless `DeviceLimits::partial_launch`.
  virtual void launch(size_t position, int64_t first, int64_t groups) = 0;
  // Replays, waits, and gives the seconds of each launch.
  virtual std::vector<double> time() = 0;
};

// Work runs in order. Host memory must stay as it is until `finish`. For one thread at a time.
class Queue {
 public:
  virtual ~Queue() = default;
  virtual void upload(const DeviceMemory& to, const void* from, size_t bytes, size_t at = 0) = 0;
  virtual void download(void* to, const DeviceMemory& from, size_t bytes) = 0;
  virtual void copy(const DeviceMemory& to, const DeviceMemory& from, ByteCopy part) = 0;
  virtual std::unique_ptr<Recording> record(std::span<const Launch> launches) = 0;
  virtual void finish() = 0;
};

class Device : public MemorySpace {
 public:
  // Names the compiler, its options, the device and the driver.
  virtual std::string toolchain() = 0;
  virtual std::string compile(const KernelCode& code) = 0;
  virtual std::shared_ptr<const LoadedKernel> load(const KernelCode& code,
                                                   const std::string& binary) = 0;

  virtual std::unique_ptr<Queue> queue() = 0;

  void upload(const DeviceMemory& to, const void* from, size_t bytes) final;
  void download(void* to, const DeviceMemory& from, size_t bytes) final;
  void copy(const DeviceMemory& to, const DeviceMemory& from,
            std::span<const ByteCopy> parts) final;

  const Dialect* dialect = nullptr;
  DeviceLimits limits;

 private:
  Queue& spare_queue();

  // For copies outside a run; made when first wanted.
  std::unique_ptr<Queue> spare_queue_;
  ForkMutex spare_mutex_{ForkMutex::Fork::passes};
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

}  // namespace rabbet::gpu
