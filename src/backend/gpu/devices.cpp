// Finds devices by name.
#include <charconv>
#include <map>
#include <mutex>

#include <rabbet/device.hpp>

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

struct Named {
  const gpu::Driver& driver;
  int index;

  std::string name() const { return fmt::format("{}:{}", driver.name, index); }
  void expect_present() const {
    if (const size_t found = driver.list().size(); static_cast<size_t>(index) >= found) {
      fail(Error::Kind::device, "there is no device {}: found {} {} device(s)", name(), found,
           driver.name);
    }
  }
};

Named parse_device(std::string_view name) {
  const gpu::Driver* driver = driver_of(name);
  const int index = driver ? index_of(name.substr(driver->name.size())) : -1;
  if (index < 0) {
    fail(Error::Kind::argument, "unknown device '{}': expected opencl[:N] or cuda[:N]", name);
  }
  return {*driver, index};
}

// For what is merely listed. Asking for the device by name says why it fails.
template <class Work>
void ignoring_errors(const Work& work) {
  try {
    work();
  } catch (const Error&) {
    return;
  }
}

void add_usable(const gpu::Driver& driver, std::vector<std::pair<std::string, std::string>>& to) {
  std::vector<std::string> names;
  ignoring_errors([&] { names = driver.list(); });
  for (int index = 0; index < std::ssize(names); ++index) {
    ignoring_errors([&] {
      driver.check(index);
      to.emplace_back(Named{driver, index}.name(), names[index]);
    });
  }
}

}  // namespace

bool is_gpu_name(std::string_view name) { return driver_of(name) != nullptr; }

void check_device(std::string_view device) {
  const Named named = parse_device(device);
  named.expect_present();
  named.driver.check(named.index);
}

std::vector<std::pair<std::string, std::string>> gpu_devices() {
  std::vector<std::pair<std::string, std::string>> devices;
  for (const gpu::Driver* driver : kDrivers) add_usable(*driver, devices);
  return devices;
}

std::string best_gpu() {
  std::string best;
  for (const gpu::Driver* driver : {&gpu::kCudaDriver, &gpu::kOpenClDriver}) {
    std::vector<std::pair<std::string, std::string>> devices;
    add_usable(*driver, devices);
    for (const auto& device : devices) {
      ignoring_errors(
          [&] { best = gpu::open_device(device.first).limits.cpu ? "" : device.first; });
      if (!best.empty()) return best;
    }
  }
  return best;
}

gpu::Device& gpu::open_device(std::string_view name) {
  const Named named = parse_device(name);
  // Devices are never closed: a driver may be gone before static objects are destroyed.
  static auto& opened = *new std::map<std::string, std::unique_ptr<Device>>;
  static auto& mutex = *new ForkMutex(ForkMutex::Fork::passes);
  const std::lock_guard lock(mutex);
  std::unique_ptr<Device>& device = opened[named.name()];
  if (!device) {
    named.expect_present();
    device = named.driver.open(named.index);
    device->name = named.name();
  }
  return *device;
}

}  // namespace rabbet
