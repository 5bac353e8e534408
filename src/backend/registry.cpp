#include "backend/registry.h"

#include <map>

#include <rabbet/device.hpp>

#include "backend/cpu/cpu.h"
#include "backend/gpu/gpu.h"
#include "backend/reference/reference.h"
#include "base/error.h"

namespace rabbet {
namespace {

struct Registered {
  std::string_view name;
  const BackendKind* kind;  // Null if the build leaves it out.
  int preference = 0;       // "auto" takes the highest that has a GPU.
};

const Registered kBackends[] = {
    {"cpu", &kCpuBackend},
    {"reference", &kReferenceBackend},
#ifdef RABBET_HAS_GPU
    {"opencl", &kOpenClBackend, 1},
    {"cuda", &kCudaBackend, 2},
#else
    {"opencl", nullptr},
    {"cuda", nullptr},
#endif
};

// Null if the name is unknown.
const BackendKind* kind_named(std::string_view name) {
  for (const Registered& each : kBackends) {
    if (name.substr(0, name.find(':')) != each.name) continue;
    if (!each.kind) {
      fail(Error::Kind::device, "this build has no backend '{}' (RABBET_GPU is off)", name);
    }
    if (name == each.name || each.kind->memory) return each.kind;
  }
  return nullptr;
}

const BackendKind& device_kind(std::string_view name) {
  const BackendKind* kind = kind_named(name);
  if (!kind || !kind->memory) {
    fail(Error::Kind::argument, "unknown device '{}': expected opencl[:N] or cuda[:N]", name);
  }
  return *kind;
}

std::unique_ptr<Backend> open_backend(std::string_view name, const BackendOptions& options) {
  if (const BackendKind* kind = kind_named(name)) return kind->open(name, options);
  fail(Error::Kind::argument,
       "unknown backend '{}': expected cpu, opencl[:N], cuda[:N], reference, a list of them, or "
       "auto",
       name);
}

// Starts no more drivers than it must.
std::string best_gpu() {
  std::multimap<int, const BackendKind*, std::greater<>> kinds;
  for (const Registered& each : kBackends) {
    if (each.kind && each.kind->first_gpu) kinds.emplace(each.preference, each.kind);
  }
  for (const auto& [preference, kind] : kinds) {
    if (std::string name = kind->first_gpu(); !name.empty()) return name;
  }
  return {};
}

}  // namespace

OpenedBackends open_backends(std::string_view names, const BackendOptions& options) {
  if (names == "auto") {
    const std::string gpu = best_gpu();
    return open_backends(gpu.empty() ? "cpu" : gpu + ",cpu", options);
  }
  OpenedBackends opened;
  for (size_t start = 0, end = 0; start <= names.size(); start = end + 1) {
    end = std::min(names.find(',', start), names.size());
    try {
      opened.backends.push_back(open_backend(names.substr(start, end - start), options));
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::device) throw;
      if (!opened.backends.empty()) continue;
      opened.passed_over +=
          fmt::format("{}{}", opened.passed_over.empty() ? "" : "; ", error.what());
    }
  }
  if (opened.backends.empty()) fail(Error::Kind::device, "{}", opened.passed_over);
  return opened;
}

MemorySpace& open_memory(std::string_view device) { return device_kind(device).memory(device); }

void check_device(std::string_view device) { device_kind(device).check(device); }

std::vector<DeviceName> list_devices() {
  std::vector<DeviceName> all;
  for (const Registered& each : kBackends) {
    if (!each.kind) continue;
    for (DeviceName& device : each.kind->devices()) all.push_back(std::move(device));
  }
  return all;
}

}  // namespace rabbet
