// The caller's tensors on a device.
#include <map>
#include <mutex>
#include <utility>

#include <rabbet/device.hpp>

#include "backend/registry.h"
#include "base/error.h"
#include "base/fork_mutex.h"

namespace rabbet {
namespace {

void expect_on_host(const Tensor& tensor) {
  if (!tensor || tensor.device()) {
    fail(Error::Kind::argument, "expected a tensor in host memory, found {}",
         tensor ? "one on " + tensor.device()->space.name : "none");
  }
  if (!tensor.holds_numbers())
    fail(Error::Kind::argument, "only arrays of numbers can lie on a device");
}

MemorySpace& open_cuda(std::string_view name) {
  if (!name.starts_with("cuda")) {
    fail(Error::Kind::argument, "device: expected cuda[:N], found '{}'", name);
  }
  return open_memory(name);
}

struct Import {
  Tensor host;  // It outlives the buffer over it.
  std::shared_ptr<DeviceMemory> memory;
};

// Buffers over overlapping host memory are undefined, so there is one for each range.
std::shared_ptr<DeviceMemory> import_once(MemorySpace& device, const Tensor& host) {
  static auto& mutex = *new ForkMutex(ForkMutex::Fork::passes);
  static std::map<const std::byte*, std::weak_ptr<DeviceMemory>> imports;
  const std::lock_guard lock(mutex);
  std::erase_if(imports, [](const auto& entry) { return entry.second.expired(); });
  const auto* const start = static_cast<const std::byte*>(host.data());
  if (const auto next = imports.lower_bound(start + host.bytes()); next != imports.begin()) {
    const auto last = std::prev(next);
    if (auto held = last->second.lock(); held && last->first + held->bytes > start) {
      if (last->first == start && held->bytes == host.bytes() && &held->space == &device) {
        return held;
      }
      fail(Error::Kind::argument, "the tensor overlaps {} bytes that are already imported on {}",
           held->bytes, held->space.name);
    }
  }
  const auto import = std::make_shared<Import>(host, device.import(host.data(), host.bytes()));
  if (!import->memory) return nullptr;
  std::shared_ptr<DeviceMemory> memory(import, import->memory.get());
  imports[start] = memory;
  return memory;
}

}  // namespace

Tensor upload(std::string_view device, const Tensor& host) {
  expect_on_host(host);
  Tensor tensor(host.dtype(), host.shape(), open_memory(device).allocate(host.bytes()));
  copy_tensor(host, tensor);
  return tensor;
}

Tensor download(const Tensor& tensor) {
  if (!tensor.device()) return tensor;
  Tensor host(tensor.dtype(), tensor.shape());
  copy_tensor(tensor, host);
  return host;
}

Tensor allocate_shared(std::string_view device, DType dtype, Shape shape) {
  auto memory = open_memory(device).allocate(Type{dtype, shape}.bytes(), true);
  return {dtype, std::move(shape), std::move(memory)};
}

Tensor import_host(std::string_view name, const Tensor& host) {
  expect_on_host(host);
  MemorySpace& device = open_memory(name);
  if (host.size() == 0 || reinterpret_cast<uintptr_t>(host.data()) % kDeviceAlignment != 0)
    return host;
  std::shared_ptr<DeviceMemory> memory = import_once(device, host);
  return memory ? Tensor(host.dtype(), host.shape(), std::move(memory)) : host;
}

Tensor import_cuda(std::string_view name, DType dtype, Shape shape, void* address,
                   std::shared_ptr<const void> owner) {
  auto memory = open_cuda(name).adopt(address, Type{dtype, shape}.bytes(), std::move(owner));
  return {dtype, std::move(shape), std::move(memory)};
}

void synchronize_cuda(std::string_view device, void* stream) {
  open_cuda(device).synchronize(stream);
}

Location locate(const Tensor& tensor) {
  const DeviceMemory* const memory = tensor.device();
  if (!memory) return {"cpu", tensor.data()};
  return {memory->space.name, memory->address()};
}

// Memory that the host cannot reach is copied out, and back at the end.
Mapping::Mapping(Tensor tensor) : tensor_(std::move(tensor)), host_(tensor_) {
  DeviceMemory* const memory = tensor_.device();
  if (!memory) return;
  if (memory->mapped.exchange(true)) {
    fail(Error::Kind::argument, "the tensor is mapped already");
  }
  try {
    void* const elements = memory->map();
    copied_ = !elements;
    host_ = copied_ ? Tensor(tensor_.dtype(), tensor_.shape())
                    : Tensor(tensor_.dtype(), tensor_.shape(), elements,
                             std::make_shared<Tensor>(tensor_));
    if (copied_ && host_.size() > 0) memory->space.download(host_.data(), *memory, host_.bytes());
  } catch (...) {
    memory->mapped = false;
    throw;
  }
}

void Mapping::unmap() {
  const Tensor tensor = std::exchange(tensor_, {}), host = std::exchange(host_, {});
  if (!tensor.device()) return;
  tensor.device()->mapped = false;
  if (copied_) {
    copy_tensor(host, tensor);
  } else {
    tensor.device()->unmap(host.data());
  }
}

Mapping::~Mapping() {
  try {
    unmap();
  } catch (const Error&) {
    return;  // The device has failed, and the next run says so.
  }
}

}  // namespace rabbet
