// The share of the processors that control groups leave to this process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rabbet {

// In cores, rounded up: the least quota of the process's groups and of their parents, in cgroup v1
// and v2. Nothing if there is none.
std::optional<int64_t> cpu_quota();
// The same by the files under `root`.
std::optional<int64_t> cpu_quota(const std::string& root);

}  // namespace rabbet
