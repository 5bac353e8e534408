// Finds devices by name.
#include <charconv>
#include <map>
#include <mutex>

#include "backend/gpu/device.h"
#include "backend/gpu/gpu.h"
#include "base/error.h"

namespace rabbet {
namespace {

const gpu::Driver* const kDrivers[] = {&gpu::kOpenClDriver, &gpu::kCudaDriver};

const gpu::Driver* driver_of(std::string_view name) {
  for (const gpu::Driver* driver : kDrivers) {
    if (name.substr(0, name.find(':')) == driver->name) return driver;
  }
  return nullptr;
}

// Negative if what follows the driver's name is no ":N".
int index_of(std::string_view rest) {
  if (rest.empty()) return 0;
  int index = -1;
  const char* const end = rest.data() + rest.size();
  return std::from_chars(rest.data() + 1, end, index).ptr == end ? index : -1;
}

}  // namespace

bool is_gpu_name(std::string_view name) { return driver_of(name) != nullptr; }

std::vector<std::pair<std::string, std::string>> gpu_devices() {
  std::vector<std::pair<std::string, std::string>> devices;
  for (const gpu::Driver* driver : kDrivers) {
    try {
      int index = 0;
      for (std::string& name : driver->list()) {
        devices.emplace_back(fmt::format("{}:{}", driver->name, index++), std::move(name));
      }
    } catch (const Error&) {
      continue;  // An absent driver has no devices; asking for one by name says why.
    }
  }
  return devices;
}

std::string best_gpu() {
  for (const std::string_view name : {"cuda", "opencl"}) {
    try {
      gpu::Device& device = gpu::open_device(name);
      device.toolchain();
      if (!device.limits.cpu) return device.name;
    } catch (const Error&) {
      continue;
    }
  }
  return {};
}

gpu::Device& gpu::open_device(std::string_view name) {
  const Driver* driver = driver_of(name);
  const int index = driver ? index_of(name.substr(driver->name.size())) : -1;
  if (index < 0) {
    fail(Error::Kind::argument, "unknown device '{}': expected opencl[:N] or cuda[:N]", name);
  }
  // Devices are never closed: a driver may be gone before static objects are destroyed.
  static auto& opened = *new std::map<std::string, std::unique_ptr<Device>>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const std::string full_name = fmt::format("{}:{}", driver->name, index);
  std::unique_ptr<Device>& device = opened[full_name];
  if (!device) {
    if (const size_t found = driver->list().size(); static_cast<size_t>(index) >= found) {
      fail(Error::Kind::device, "there is no device {}: found {} {} device(s)", full_name, found,
           driver->name);
    }
    device = driver->open(index);
    device->name = full_name;
  }
  return *device;
}

}  // namespace rabbet
