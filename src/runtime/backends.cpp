#include "runtime/backends.h"

#include "backend/cpu/cpu.h"
#include "backend/gpu/gpu.h"
#include "backend/reference/reference.h"
#include "base/error.h"

namespace rabbet {
namespace {

Engine make_engine(std::string_view name, const BackendOptions& options) {
  if (name == "cpu") return {make_cpu_backend(options)};
  if (name == "reference") return {make_reference_backend(), {.fuse = false, .alias = false}};
  if (is_gpu_name(name)) return {make_gpu_backend(name, options), {}, false};
  fail(Error::Kind::argument,
       "unknown backend '{}': expected cpu, opencl[:N], cuda[:N], reference, a list of them, or "
       "auto",
       name);
}

}  // namespace

std::vector<Engine> make_engines(std::string_view names, const BackendOptions& options) {
  if (names == "auto") {
    const std::string gpu = best_gpu();
    return make_engines(gpu.empty() ? "cpu" : gpu + ",cpu", options);
  }
  std::vector<Engine> engines;
  for (size_t start = 0; start <= names.size();) {
    const size_t end = std::min(names.find(',', start), names.size());
    Engine& engine = engines.emplace_back(make_engine(names.substr(start, end - start), options));
    engine.planning.backend = engine.backend->name();
    start = end + 1;
  }
  return engines;
}

std::vector<DeviceName> list_devices() {
  std::vector<DeviceName> devices = {{"cpu", describe_cpu()}, {"reference", "the plain evaluator"}};
  for (auto& [backend, name] : gpu_devices()) devices.push_back({backend, name});
  return devices;
}

}  // namespace rabbet
