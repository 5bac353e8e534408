// The backends that this build has, by name.
#pragma once

#include "backend/backend.h"
#include "plan/planner.h"

namespace rabbet {

struct Engine {
  std::unique_ptr<Backend> backend;
  PlanOptions planning;
  bool on_host = true;
  std::string passed_over;  // Why the devices before it in a list are left out.
};

// `names` is one name, a list of them with commas between, or "auto": the best GPU, if any,
// and the CPU. A list leaves out the devices that cannot be used, and fails if none is left.
std::vector<Engine> make_engines(std::string_view names, const BackendOptions& options);

struct DeviceName {
  std::string backend, name;
};
std::vector<DeviceName> list_devices();

}  // namespace rabbet
