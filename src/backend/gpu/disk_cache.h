// Compiled kernels and tuning results on disk. Any number of processes may share the folder.
#pragma once

#include <optional>
#include <string>

namespace rabbet::gpu {

// A cache that cannot be read or written is only slow, so none of these fails.

// Empty unless the entry is whole and was stored under this very key.
std::optional<std::string> read_cache(const std::string& key);
void write_cache(const std::string& key, const std::string& value);
// Removes the entries that were used longest ago until the rest fit the limit.
void trim_cache();

}  // namespace rabbet::gpu
