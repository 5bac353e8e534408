// Finds each driver's devices for the registry.
#include "backend/gpu/gpu.h"

#include <charconv>
#include <map>
#include <mutex>

#include "backend/gpu/backend.h"
#include "base/error.h"

namespace rabbet::gpu {
namespace {

struct DeviceId {
  const Driver& driver;
  int index;

  std::string name() const { return fmt::format("{}:{}", driver.name, index); }
  void expect_present() const {
    if (const size_t found = driver.list().size(); static_cast<size_t>(index) >= found) {
      fail(Error::Kind::device, "there is no device {}: found {} {} device(s)", name(), found,
           driver.name);
    }
  }
};

// The driver's name, perhaps with ":N" after it.
DeviceId parse_device(const Driver& driver, std::string_view name) {
  const std::string_view rest = name.substr(driver.name.size());
  if (rest.empty()) return {driver, 0};
  int index = -1;
  const char* const end = rest.data() + rest.size();
  if (std::from_chars(rest.data() + 1, end, index).ptr != end || index < 0) {
    fail(Error::Kind::argument, "unknown device '{}': expected opencl[:N] or cuda[:N]", name);
  }
  return {driver, index};
}

void check_usable(const DeviceId& id) {
  id.expect_present();
  id.driver.check(id.index);
}

Device& open_device(const DeviceId& id) {
  // Devices are never closed: a driver may be gone before static objects are destroyed.
  static auto& opened = *new std::map<std::string, std::unique_ptr<Device>>;
  static auto& mutex = *new ForkMutex(ForkMutex::Fork::passes);
  const std::lock_guard lock(mutex);
  std::unique_ptr<Device>& device = opened[id.name()];
  if (!device) {
    id.expect_present();
    device = id.driver.open(id.index);
    device->name = id.name();
  }
  return *device;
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

std::vector<DeviceName> usable_devices(const Driver& driver) {
  std::vector<std::string> names;
  ignoring_errors([&] { names = driver.list(); });
  std::vector<DeviceName> usable;
  for (int index = 0; index < std::ssize(names); ++index) {
    ignoring_errors([&] {
      driver.check(index);
      usable.push_back({DeviceId{driver, index}.name(), names[index]});
    });
  }
  return usable;
}

std::string first_gpu(const Driver& driver) {
  for (const DeviceName& device : usable_devices(driver)) {
    bool is_gpu = false;
    ignoring_errors(
        [&] { is_gpu = !open_device(parse_device(driver, device.backend)).limits.cpu; });
    if (is_gpu) return device.backend;
  }
  return {};
}

template <const Driver& kDriver>
constexpr BackendKind kKindOf{
    .open =
        [](std::string_view name, const BackendOptions& options) {
          const DeviceId id = parse_device(kDriver, name);
          check_usable(id);
          return make_backend(open_device(id), options);
        },
    .devices = [] { return usable_devices(kDriver); },
    .memory = [](std::string_view name) -> MemorySpace& {
      return open_device(parse_device(kDriver, name));
    },
    .check = [](std::string_view name) { check_usable(parse_device(kDriver, name)); },
    .first_gpu = [] { return first_gpu(kDriver); }};

}  // namespace
}  // namespace rabbet::gpu

const rabbet::BackendKind rabbet::kOpenClBackend = gpu::kKindOf<gpu::kOpenClDriver>;
const rabbet::BackendKind rabbet::kCudaBackend = gpu::kKindOf<gpu::kCudaDriver>;
