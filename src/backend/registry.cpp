#include "backend/registry.h"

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
  std::string passed_over;
  for (size_t start = 0, end = 0; start <= names.size(); start = end + 1) {
    end = std::min(names.find(',', start), names.size());
    try {
      engines.push_back(make_engine(names.substr(start, end - start), options));
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::device) throw;
      passed_over += fmt::format("{}{}", passed_over.empty() ? "" : "; ", error.what());
      continue;
    }
    engines.back().planning.backend = engines.back().backend->name();
    engines.back().passed_over = passed_over;
  }
  if (engines.empty()) fail(Error::Kind::device, "{}", passed_over);
  return engines;
}

std::vector<DeviceName> list_devices() {
  std::vector<DeviceName> devices = {{"cpu", describe_cpu()}, {"reference", "the plain evaluator"}};
  for (auto& [backend, name] : gpu_devices()) devices.push_back({backend, name});
  return devices;
}

}  // namespace rabbet
