// The caller's tensors on a device.
#include <map>
#include <mutex>
#include <utility>

#include <rabbet/device.hpp>

#include "backend/gpu/cuda/queue.h"
#include "backend/gpu/gpu.h"

namespace rabbet {
namespace {

void expect_on_host(const Tensor& tensor) {
  if (!tensor || tensor.device()) {
    fail(Error::Kind::argument, "expected a tensor in host memory, found {}",
         tensor ? "one on " + tensor.device()->device.name : "none");
  }
}

// One of the two lies on a device.
void copy(const Tensor& from, const Tensor& to) {
  if (from.size() == 0) return;
  gpu::Device& device = (from.device() ? from : to).device()->device;
  const std::lock_guard lock(device.spare_mutex);
  if (!device.spare_queue) device.spare_queue = device.queue();
  gpu::Queue& queue = *device.spare_queue;
  from.device() ? queue.download(to.data(), *from.device(), from.bytes())
                : queue.upload(*to.device(), from.data(), from.bytes());
  queue.finish();
}

gpu::Device& open_cuda(std::string_view name) {
  if (!name.starts_with("cuda")) {
    fail(Error::Kind::argument, "device: expected cuda[:N], found '{}'", name);
  }
  return gpu::open_device(name);
}

struct Import {
  Tensor host;  // It outlives the buffer over it.
  std::shared_ptr<DeviceMemory> memory;
};

// Buffers over overlapping host memory are undefined, so there is one for each range.
std::shared_ptr<DeviceMemory> import_once(gpu::Device& device, const Tensor& host) {
  static auto& mutex = *new ForkMutex(ForkMutex::Fork::passes);
  static std::map<const std::byte*, std::weak_ptr<DeviceMemory>> imports;
  const std::lock_guard lock(mutex);
  std::erase_if(imports, [](const auto& entry) { return entry.second.expired(); });
  const auto* const start = static_cast<const std::byte*>(host.data());
  if (const auto next = imports.lower_bound(start + host.bytes()); next != imports.begin()) {
    const auto last = std::prev(next);
    if (auto held = last->second.lock(); held && last->first + held->bytes > start) {
      if (last->first == start && held->bytes == host.bytes() && &held->device == &device) {
        return held;
      }
      fail(Error::Kind::argument, "the tensor overlaps {} bytes that are already imported on {}",
           held->bytes, held->device.name);
    }
  }
  const auto import = std::make_shared<Import>(host, device.import(host.data(), host.bytes()));
  if (!import->memory) return nullptr;
  std::shared_ptr<DeviceMemory> memory(import, import->memory.get());
  imports[start] = memory;
  return memory;
}

}  // namespace

Tensor allocate_on_gpu(std::string_view name, const Type& type) {
  return {type.dtype, type.shape, gpu::open_device(name).allocate(type.bytes())};
}

void transfer(const Tensor& from, const Tensor& to) {
  const DeviceMemory& memory = from.device() ? *from.device() : *to.device();
  memory.expect_unmapped();
  copy(from, to);
}

Tensor upload(std::string_view device, const Tensor& host) {
  expect_on_host(host);
  Tensor tensor = allocate_on_gpu(device, {host.dtype(), host.shape()});
  copy(host, tensor);
  return tensor;
}

Tensor download(const Tensor& tensor) {
  if (!tensor.device()) return tensor;
  Tensor host(tensor.dtype(), tensor.shape());
  transfer(tensor, host);
  return host;
}

Tensor allocate_shared(std::string_view device, DType dtype, Shape shape) {
  auto memory = gpu::open_device(device).allocate(Type{dtype, shape}.bytes(), true);
  return {dtype, std::move(shape), std::move(memory)};
}

Tensor import_host(std::string_view name, const Tensor& host) {
  expect_on_host(host);
  gpu::Device& device = gpu::open_device(name);
  if (host.size() == 0 || reinterpret_cast<uintptr_t>(host.data()) % gpu::kVectorBytes != 0) {
    return host;
  }
  std::shared_ptr<DeviceMemory> memory = import_once(device, host);
  return memory ? Tensor(host.dtype(), host.shape(), std::move(memory)) : host;
}

Tensor import_cuda(std::string_view name, DType dtype, Shape shape, void* address,
                   std::shared_ptr<const void> owner) {
  auto memory = std::make_shared<gpu::cuda::Memory>(open_cuda(name), Type{dtype, shape}.bytes(),
                                                    address, false, std::move(owner));
  return {dtype, std::move(shape), std::move(memory)};
}

void synchronize_cuda(std::string_view device, void* stream) {
  gpu::cuda::synchronize(open_cuda(device), stream);
}

Location locate(const Tensor& tensor) {
  const DeviceMemory* const memory = tensor.device();
  if (!memory) return {"cpu", tensor.data()};
  const auto* const cuda = dynamic_cast<const gpu::cuda::Memory*>(memory);
  return {memory->device.name, cuda ? cuda->address : nullptr};
}

void DeviceMemory::expect_unmapped() const {
  if (mapped) fail(Error::Kind::argument, "a tensor is still mapped: unmap it first");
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
    if (copied_) copy(tensor_, host_);
  } catch (...) {
    memory->mapped = false;
    throw;
  }
}

void Mapping::unmap() {
  const Tensor tensor = std::exchange(tensor_, {}), host = std::exchange(host_, {});
  if (!tensor.device()) return;
  tensor.device()->mapped = false;
  copied_ ? copy(host, tensor) : tensor.device()->unmap(host.data());
}

Mapping::~Mapping() {
  try {
    unmap();
  } catch (const Error&) {
    return;  // The device has failed, and the next run says so.
  }
}

}  // namespace rabbet
