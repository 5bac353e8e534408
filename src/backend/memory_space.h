// The memory of a device, as far as anything outside its backend needs to know it.
#pragma once

#include <atomic>

#include <rabbet/tensor.hpp>

namespace rabbet {

// The widest load or store of any device's kernels.
constexpr int64_t kDeviceAlignment = 16;

class MemorySpace;

// So many bytes, from one offset to another.
struct ByteCopy {
  size_t bytes, to = 0, from = 0;
};

// One block. A tensor on a device has one to itself.
class DeviceMemory {
 public:
  DeviceMemory(MemorySpace& space, size_t bytes) : space(space), bytes(bytes) {}
  virtual ~DeviceMemory() = default;

  // Null if the host cannot reach this memory.
  virtual void* map() = 0;
  virtual void unmap(void* host) = 0;
  // As other libraries for the device know it; null if it has none.
  virtual void* address() const { return nullptr; }
  void expect_unmapped() const;

  MemorySpace& space;
  const size_t bytes;
  // Equal identities mean that a recorded launch needs no update.
  uint64_t identity = 0;
  // False if it does not start at a multiple of kDeviceAlignment.
  bool aligned = true;
  std::atomic<bool> mapped = false;
};

// Safe from any thread. It lives as long as the process, so that models can share tensors.
class MemorySpace {
 public:
  virtual ~MemorySpace() = default;

  // With `shared`, the kind of memory that the host maps most cheaply.
  virtual std::shared_ptr<DeviceMemory> allocate(size_t bytes, bool shared = false) = 0;
  // Memory over the host's own, or null if the device cannot borrow that.
  virtual std::shared_ptr<DeviceMemory> import(void* host, size_t bytes) = 0;
  // Each has finished when it returns.
  virtual void upload(const DeviceMemory& to, const void* from, size_t bytes) = 0;
  virtual void download(void* to, const DeviceMemory& from, size_t bytes) = 0;
  // The two may be one block, if no copy overlaps itself.
  virtual void copy(const DeviceMemory& to, const DeviceMemory& from,
                    std::span<const ByteCopy> parts) = 0;

  // For sharing the device with other libraries. These fail where the driver has no way to.
  virtual std::shared_ptr<DeviceMemory> adopt(void* address, size_t bytes,
                                              std::shared_ptr<const void> owner);
  virtual void synchronize(void* stream);

  std::string name;  // "opencl:0"
};

// Of the same type and in the same memory, but not initialised.
Tensor allocate_beside(const Tensor& other);

// Between two tensors of one type, which are not on two different devices.
void copy_tensor(const Tensor& from, const Tensor& to);

}  // namespace rabbet
