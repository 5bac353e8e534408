#include <algorithm>
#include <bit>
#include <functional>
#include <mutex>

#include "backend/gpu/drivers/opencl/queue.h"
#include "base/poll.h"
#include "base/watch.h"

namespace rabbet::gpu {
namespace opencl {
namespace {

// The most threads that our kernels ask for in a group, whatever more a device offers.
constexpr size_t kMostGroupThreads = 256;
constexpr size_t kCacheLine = 64;

template <class T>
T property(cl_device_id device, cl_device_info name) {
  T value{};
  check(cl().GetDeviceInfo(device, name, sizeof value, &value, nullptr), "reading a property");
  return value;
}

bool is_cpu(cl_device_id device) {
  return (property<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0;
}

// Of all platforms, with CPUs last. A platform that fails to answer has no devices.
std::vector<cl_device_id> device_ids() {
  cl_uint count = 0;
  cl().GetPlatformIDs(0, nullptr, &count);
  std::vector<cl_platform_id> platforms(count);
  if (count > 0) check(cl().GetPlatformIDs(count, platforms.data(), nullptr), "listing platforms");
  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : platforms) {
    if (cl().GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) continue;
    devices.resize(devices.size() + count);
    check(cl().GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count,
                            devices.data() + devices.size() - count, nullptr),
          "listing devices");
  }
  std::stable_partition(devices.begin(), devices.end(), std::not_fn(is_cpu));
  return devices;
}

bool is_pocl(cl_device_id id) {
  return text_of(cl().GetDeviceInfo, id, CL_DEVICE_VERSION).find("PoCL") != std::string::npos;
}

// PoCL 5 and 6 give such kernels wrong results, where 3 and 7 do not. Version 4 is untried.
bool miscompiles_barrier_loops(cl_device_id id) {
  const std::string driver = text_of(cl().GetDeviceInfo, id, CL_DRIVER_VERSION);
  return is_pocl(id) &&
         (driver.starts_with("4.") || driver.starts_with("5.") || driver.starts_with("6."));
}

class OpenClDevice final : public Device {
 public:
  explicit OpenClDevice(cl_device_id id)
      : id_(id),
        context_(
            create("opening the device", cl().CreateContext, nullptr, 1, &id_, nullptr, nullptr)),
        mapper_(command_queue(context_.get(), id_)),
        runs_alone_(is_pocl(id)) {
    dialect = &kOpenCl;
    limits.units = property<cl_uint>(id, CL_DEVICE_MAX_COMPUTE_UNITS);
    limits.group_threads = static_cast<int64_t>(std::bit_floor(
        std::min<size_t>(kMostGroupThreads, property<size_t>(id, CL_DEVICE_MAX_WORK_GROUP_SIZE))));
    limits.local_bytes = static_cast<int64_t>(property<cl_ulong>(id, CL_DEVICE_LOCAL_MEM_SIZE));
    limits.fast_local =
        property<cl_device_local_mem_type>(id, CL_DEVICE_LOCAL_MEM_TYPE) == CL_LOCAL;
    limits.doubles = property<cl_device_fp_config>(id, CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
    limits.cpu = is_cpu(id);
    limits.partial_launch = true;
    limits.barrier_loops = !miscompiles_barrier_loops(id);
    // A division that is 2.5 ulp off moves the ties of quantization.
    if (property<cl_device_fp_config>(id, CL_DEVICE_SINGLE_FP_CONFIG) &
        CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) {
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
    }
  }

  std::string toolchain() override {
    return fmt::format("{}; {}; {}; {}", text_of(cl().GetDeviceInfo, id_, CL_DEVICE_NAME),
                       text_of(cl().GetDeviceInfo, id_, CL_DEVICE_VERSION),
                       text_of(cl().GetDeviceInfo, id_, CL_DRIVER_VERSION), options_);
  }

  std::string compile(const KernelCode& code) override {
    const auto turn = take_turn();
    const char* source = code.source.c_str();
    const Owned<cl_program> program(create("reading a kernel", cl().CreateProgramWithSource,
                                           context_.get(), 1, &source, nullptr));
    build(program.get(), code);
    size_t size = 0;
    check(cl().GetProgramInfo(program.get(), CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr),
          "saving a kernel");
    std::string binary(size, '\0');
    char* bytes = binary.data();
    check(cl().GetProgramInfo(program.get(), CL_PROGRAM_BINARIES, sizeof bytes,
                              static_cast<void*>(&bytes), nullptr),
          "saving a kernel");
    return binary;
  }

  std::shared_ptr<const LoadedKernel> load(const KernelCode& code,
                                           const std::string& binary) override {
    const auto turn = take_turn();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    const size_t size = binary.size();
    auto loaded = std::make_shared<OpenClKernel>();
    loaded->program.reset(create("loading a kernel", cl().CreateProgramWithBinary, context_.get(),
                                 1, &id_, &size, &bytes, nullptr));
    loaded->name = code.name;
    loaded->threads = code.threads;
    build(loaded->program.get(), code);
    size_t limit = 0;
    check(cl().GetKernelWorkGroupInfo(loaded->instance().get(), id_, CL_KERNEL_WORK_GROUP_SIZE,
                                      sizeof limit, &limit, nullptr),
          "loading a kernel");
    loaded->thread_limit = static_cast<int64_t>(limit);
    return loaded;
  }

  std::shared_ptr<DeviceMemory> allocate(size_t bytes, bool shared) override {
    if (const auto most = property<cl_ulong>(id_, CL_DEVICE_MAX_MEM_ALLOC_SIZE); bytes > most) {
      fail(Error::Kind::limit, "{} allocates at most {} bytes at once, but {} are needed", name,
           most, bytes);
    }
    // Never empty, and in whole cache lines, without which some drivers copy when they map.
    return buffer(shared ? CL_MEM_ALLOC_HOST_PTR : 0, bytes, (bytes / kCacheLine + 1) * kCacheLine,
                  nullptr);
  }

  std::shared_ptr<DeviceMemory> import(void* host, size_t bytes) override {
    return buffer(CL_MEM_USE_HOST_PTR, bytes, bytes, host);
  }

  std::unique_ptr<Queue> queue() override {
    return make_queue(context_.get(), id_, runs_alone_ ? &running_ : nullptr);
  }

 private:
  std::unique_lock<std::mutex> take_turn() {
    check_watch();
    return lock_watched(building_);
  }

  std::shared_ptr<DeviceMemory> buffer(cl_mem_flags flags, size_t bytes, size_t room, void* host) {
    cl_mem made = create("allocating a buffer", cl().CreateBuffer, context_.get(),
                         CL_MEM_READ_WRITE | flags, room, host);
    return std::make_shared<OpenClMemory>(*this, bytes, made, mapper_.get());
  }

  void build(cl_program program, const KernelCode& code) {
    const cl_int status = cl().BuildProgram(program, 1, &id_, options_.c_str(), nullptr, nullptr);
    if (status == CL_BUILD_PROGRAM_FAILURE) {
      fail(Error::Kind::device, "{} cannot compile the kernel {}: {}", name, code.name,
           text_of(cl().GetProgramBuildInfo, program, id_, CL_PROGRAM_BUILD_LOG));
    }
    check(status, "compiling a kernel");
  }

  std::mutex building_;  // Some compilers crash when two threads use them.
  cl_device_id id_;
  Owned<cl_context> context_;
  Owned<cl_command_queue> mapper_;
  // PoCL aborts if one kernel runs on grids of two sizes at once. Each takes all its cores anyway.
  bool runs_alone_;
  std::mutex running_;
  std::string options_ = "-cl-std=CL1.2 -w";
};

std::vector<std::string> list() {
  std::vector<std::string> names;
  for (cl_device_id id : device_ids()) {
    names.push_back(text_of(cl().GetDeviceInfo, id, CL_DEVICE_NAME));
  }
  return names;
}

cl_device_id device_at(int index) {
  const std::vector<cl_device_id> ids = device_ids();
  if (index >= std::ssize(ids)) fail(Error::Kind::device, "the device opencl:{} has gone", index);
  return ids[index];
}

// Empty if it has all that the kernels need.
std::string_view lack_of(cl_device_id id) {
  const auto text = [&](cl_device_info name) { return text_of(cl().GetDeviceInfo, id, name); };
  if (!property<cl_bool>(id, CL_DEVICE_COMPILER_AVAILABLE)) return "a compiler";
  const std::string language = text(CL_DEVICE_OPENCL_C_VERSION);
  if (language.starts_with("OpenCL C 1.0") || language.starts_with("OpenCL C 1.1")) {
    return "OpenCL C 1.2";
  }
  const bool has_longs = text(CL_DEVICE_PROFILE) == "FULL_PROFILE" ||
                         text(CL_DEVICE_EXTENSIONS).find("cles_khr_int64") != std::string::npos;
  return has_longs ? "" : "64-bit integers (the full profile, or cles_khr_int64)";
}

void check_features(int index) {
  if (const std::string_view lack = lack_of(device_at(index)); !lack.empty()) {
    fail(Error::Kind::device, "opencl:{} cannot run models: install a driver for it that has {}",
         index, lack);
  }
}

std::unique_ptr<Device> open(int index) { return std::make_unique<OpenClDevice>(device_at(index)); }

}  // namespace
}  // namespace opencl

const Driver kOpenClDriver{"opencl", opencl::list, opencl::check_features, opencl::open};

}  // namespace rabbet::gpu
