// The backends that this build has, by name.
#pragma once

#include "backend/backend.h"
#include "backend/memory_space.h"

namespace rabbet {

struct DeviceName {
  std::string backend;  // "opencl:0"
  std::string name;     // What the device calls itself.
};

// What the registry knows of one kind of backend. A `name` is the whole of it, such as "cuda:1".
struct BackendKind {
  // Fails if the device is absent, or cannot run our kernels.
  std::unique_ptr<Backend> (*open)(std::string_view name, const BackendOptions& options);
  // Those that can be used.
  std::vector<DeviceName> (*devices)();

  // The rest is null for a kind that runs on the host. Names of the others may end in ":N".
  MemorySpace& (*memory)(std::string_view name) = nullptr;
  // Fails as `open` would, but takes none of the device's memory.
  void (*check)(std::string_view name) = nullptr;
  // The name of the first device that can be used and is no CPU; empty if there is none.
  std::string (*first_gpu)() = nullptr;
};

using Backends = std::vector<std::unique_ptr<Backend>>;

struct OpenedBackends {
  Backends backends;
  std::string passed_over;  // Why the devices before the first of them are left out.
};

// `names` is one name, a list of them with commas between, or "auto": the best GPU, if any,
// and the CPU. A list leaves out the devices that cannot be used, and fails if none is left.
OpenedBackends open_backends(std::string_view names, const BackendOptions& options);

MemorySpace& open_memory(std::string_view device);

std::vector<DeviceName> list_devices();

}  // namespace rabbet
