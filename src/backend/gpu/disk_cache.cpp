#include "backend/gpu/disk_cache.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <tuple>
#include <vector>

namespace rabbet::gpu {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMostCacheBytes = 256 << 20;
constexpr std::string_view kPrefix = "rabbet-kernel-";

// Empty if the user has no place for a cache.
fs::path folder() {
  const auto variable = [](const char* name) {
    const char* const value = std::getenv(name);
    return fs::path(value ? value : "");
  };
  if (fs::path own = variable("RABBET_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path xdg = variable("XDG_CACHE_HOME"); xdg.is_absolute()) return xdg / "rabbet";
  if (const fs::path home = variable("HOME"); !home.empty()) return home / ".cache" / "rabbet";
  return {};
}

std::string digest(std::string_view bytes) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(bytes));
}

fs::path path_of(const std::string& key) { return folder() / (std::string(kPrefix) + digest(key)); }

// What stands before the value in its file.
std::string header(const std::string& key, std::string_view value) {
  return digest(value) + key + '\0';
}

}  // namespace

std::optional<std::string> read_cache(const std::string& key) {
  const fs::path path = path_of(key);
  const size_t start = header(key, "").size();
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (folder().empty() || error || size < start || size > kMostCacheBytes) return {};
  std::string entry(size, '\0');
  std::ifstream(path, std::ios::binary).read(entry.data(), static_cast<std::streamsize>(size));
  std::string value = entry.substr(start);
  if (!entry.starts_with(header(key, value))) return {};
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return value;
}

void write_cache(const std::string& key, const std::string& value) {
  if (folder().empty()) return;
  std::error_code error;
  fs::create_directories(folder(), error);
  std::string draft = path_of(key).string() + ".XXXXXX";
  const int file = mkstemp(draft.data());
  if (file < 0) return;
  const std::string entry = header(key, value) + value;
  const bool whole = ::write(file, entry.data(), entry.size()) == std::ssize(entry);
  if (close(file) == 0 && whole) fs::rename(draft, path_of(key), error);
  fs::remove(draft, error);
}

void trim_cache() {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  std::error_code error, gone;
  for (fs::directory_iterator at(folder(), error), end; !error && at != end; at.increment(error)) {
    if (!at->path().filename().string().starts_with(kPrefix)) continue;
    const uintmax_t size = at->file_size(gone);
    if (!gone) entries.emplace_back(at->last_write_time(gone), size, at->path());
  }
  std::sort(entries.rbegin(), entries.rend());
  uintmax_t total = 0;
  for (const auto& [time, size, path] : entries) {
    total += size;
    if (total > kMostCacheBytes) fs::remove(path, gone);
  }
}

}  // namespace rabbet::gpu
