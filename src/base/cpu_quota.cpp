#include "base/cpu_quota.h"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <string_view>
#include <vector>

namespace rabbet {
namespace {

std::string read_or_empty(const std::string& path) {
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "re"), close);
  std::string text;
  char block[BUFSIZ];
  for (size_t size = sizeof block; file && size == sizeof block;) {
    size = std::fread(block, 1, sizeof block, file.get());
    text.append(block, size);
  }
  return text;
}

std::vector<std::string_view> parts_of(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size(); start += parts.back().size() + 1) {
    parts.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return parts;
}

bool lists_cpu(std::string_view list) { return std::ranges::count(parts_of(list, ','), "cpu") > 0; }

// A path of mountinfo, which writes a space as "\040". The root is empty.
std::string unescaped(std::string_view field) {
  std::string path(field == "/" ? "" : field);
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at) {
    const long code = std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8);
    path.replace(at, 4, 1, static_cast<char>(code));
  }
  return path;
}

// Lines are "id:controllers:path", and v2's has no controllers.
std::string_view own_group(std::string_view lines, bool v2) {
  for (const std::string_view line : parts_of(lines, '\n')) {
    const std::vector<std::string_view> fields = parts_of(line, ':');
    if (fields.size() < 3 || !(v2 ? fields[1].empty() : lists_cpu(fields[1]))) continue;
    const std::string_view path = line.substr(fields[0].size() + fields[1].size() + 2);
    return path == "/" ? "" : path;
  }
  return {};
}

// The way from the group that a mount shows down to `group`; empty if there is none.
std::string way_down(const std::string& top, std::string_view group) {
  const std::string path = std::string(group) + '/';
  if (!path.starts_with(top + '/') || path.find("/../", top.size()) != std::string::npos) return {};
  return std::string(group.substr(top.size()));
}

// No quota is "max" in v2 and -1 in v1.
std::optional<int64_t> quota_of(const std::string& folder, bool v2) {
  const std::string text = v2 ? read_or_empty(folder + "/cpu.max")
                              : read_or_empty(folder + "/cpu.cfs_quota_us") +
                                    read_or_empty(folder + "/cpu.cfs_period_us");
  char* rest = nullptr;
  const int64_t quota = std::strtoll(text.c_str(), &rest, 10);
  const int64_t period = std::strtoll(rest, nullptr, 10);
  if (quota <= 0 || period <= 0) return {};
  return (quota - 1) / period + 1;
}

struct Mount {
  std::string top, place;  // The group that it shows, and where.
  bool v2;
};

// Those that can hold a quota. Lines are "id parent device top place ... - type source options".
std::vector<Mount> mounts_under(const std::string& root) {
  const std::string lines = read_or_empty(root + "/proc/self/mountinfo");
  std::vector<Mount> mounts;
  for (const std::string_view line : parts_of(lines, '\n')) {
    if (line.find(" - cgroup") == std::string_view::npos) continue;
    const std::vector<std::string_view> fields = parts_of(line, ' ');
    if (fields.size() < 10) continue;
    const bool v2 = fields[fields.size() - 3] == "cgroup2";
    if (!v2 && !lists_cpu(fields.back())) continue;
    mounts.push_back({unescaped(fields[3]), unescaped(fields[4]), v2});
  }
  // Sandboxes give these without listing them.
  for (const Mount& usual :
       {Mount{"", "/sys/fs/cgroup", true}, {"", "/sys/fs/cgroup/cpu", false}}) {
    if (std::ranges::count(mounts, usual.place, &Mount::place) == 0) mounts.push_back(usual);
  }
  return mounts;
}

std::optional<int64_t> least_quota(const std::string& root, const std::vector<Mount>& mounts) {
  const std::string groups = read_or_empty(root + "/proc/self/cgroup");
  std::optional<int64_t> least;
  for (const auto& [top, place, v2] : mounts) {
    std::string folder = root + place;
    const std::string way = way_down(top, own_group(groups, v2));
    for (const std::string_view name : parts_of(way, '/')) {
      (folder += name) += '/';
      const std::optional<int64_t> quota = quota_of(folder, v2);
      if (quota && (!least || *quota < *least)) least = quota;
    }
  }
  return least;
}

}  // namespace

std::optional<int64_t> cpu_quota() {
  // Listing them takes as long as loading a small model.
  static const auto& mounts = *new std::vector(mounts_under(""));
  return least_quota("", mounts);
}

std::optional<int64_t> cpu_quota(const std::string& root) {
  return least_quota(root, mounts_under(root));
}

}  // namespace rabbet
