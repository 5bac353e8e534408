#include "backend/gpu/drivers/cuda/nvrtc.h"
#include "backend/gpu/drivers/cuda/queue.h"

namespace rabbet::gpu {
namespace cuda {
namespace {

int device_at(int index) {
  int device = 0;
  check(cu().DeviceGet(&device, index), "listing devices");
  return device;
}

int attribute(int device, DeviceAttribute which) {
  int value = 0;
  check(cu().DeviceGetAttribute(&value, which, device), "reading a property");
  return value;
}

CubinTarget target_of(int device) {
  int version = 0;
  if (cu().DriverGetVersion) check(cu().DriverGetVersion(&version), "reading a property");
  return {10 * attribute(device, kMajor) + attribute(device, kMinor), version / 1000};
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int device) : target_(target_of(device)) {
    const int architecture = target_.architecture;
    dialect = &kCuda;
    limits = {.units = attribute(device, kUnits),
              .group_threads = 1024,
              .local_bytes = attribute(device, kSharedBytes),
              .unrolled_terms = 16,
              .doubles = true,
              .tensor_cores = architecture >= 80,
              .clusters = architecture >= 90,
              .dependent_launch = architecture >= 90,
              .warp_groups = architecture == 90,
              .writes_to_host = true};
    // The primary context is the one that PyTorch and the like use too.
    check(cu().DevicePrimaryCtxRetain(&context_, device), "opening the device");
  }

  std::string toolchain() override {
    cu();  // The child of a fork stops here, before it compiles.
    return fmt::format("{}; sm_{}", nvrtc_version(target_), target_.architecture);
  }

  std::string compile(const KernelCode& code) override { return compile_cubin(code, target_); }

  std::shared_ptr<const LoadedKernel> load(const KernelCode& code,
                                           const std::string& binary) override {
    const InContext current(context_);
    constexpr std::string_view kDoing = "loading a kernel";
    auto kernel = std::make_shared<CudaKernel>();
    kernel->module =
        create(kDoing, {context_, cu().ModuleUnload}, cu().ModuleLoadData, binary.data());
    kernel->threads = code.threads;
    kernel->dynamic_bytes = code.dynamic_bytes;
    check(cu().ModuleGetFunction(&kernel->function, kernel->module.get(), code.name.c_str()),
          kDoing);
    check(cu().FuncSetAttribute(kernel->function, kDynamicBytes, code.dynamic_bytes), kDoing);
    int limit = 0;
    check(cu().FuncGetAttribute(&limit, kThreadLimit, kernel->function), kDoing);
    kernel->thread_limit = limit;
    return kernel;
  }

  std::shared_ptr<DeviceMemory> allocate(size_t bytes, bool shared) override {
    Owned block = create(fmt::format("allocating {} bytes", bytes),
                         {context_, shared ? cu().MemFreeHost : cu().MemFree},
                         shared ? cu().MemAllocHost : cu().MemAlloc, bytes + kVectorBytes);
    void* const address = block.get();
    return std::make_shared<CudaMemory>(*this, bytes, address, shared, std::move(block));
  }

  std::shared_ptr<DeviceMemory> import(void*, size_t) override { return nullptr; }

  std::unique_ptr<Queue> queue() override { return make_queue(context_, limits.dependent_launch); }

  std::shared_ptr<DeviceMemory> adopt(void* address, size_t bytes,
                                      std::shared_ptr<const void> owner) override {
    return std::make_shared<CudaMemory>(*this, bytes, address, false, std::move(owner));
  }

  // With a null stream, for all of them.
  void synchronize(Handle stream) override {
    const InContext current(context_);
    check(stream ? cu().StreamSynchronize(stream) : cu().library.find<int()>("cuCtxSynchronize")(),
          "waiting for other work");
  }

 private:
  Handle context_ = nullptr;
  CubinTarget target_;
};

std::vector<std::string> list() {
  int count = 0;
  check(cu().Init(0), "starting");
  check(cu().DeviceGetCount(&count), "listing devices");
  std::vector<std::string> names;
  for (int index = 0; index < count; ++index) {
    char name[256] = {};
    check(cu().DeviceGetName(name, sizeof name - 1, device_at(index)), "listing devices");
    names.emplace_back(name);
  }
  return names;
}

void check_compiler(int index) { nvrtc_version(target_of(device_at(index))); }

std::unique_ptr<Device> open(int index) { return std::make_unique<CudaDevice>(device_at(index)); }

}  // namespace

}  // namespace cuda

const Driver kCudaDriver{"cuda", cuda::list, cuda::check_compiler, cuda::open};

}  // namespace rabbet::gpu
