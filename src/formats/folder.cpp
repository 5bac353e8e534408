#include "formats/folder.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/error.h"

namespace rabbet {
namespace {

namespace fs = std::filesystem;

thread_local std::vector<std::string>* named_paths = nullptr;

bool lies_under(const fs::path& path, const fs::path& folder) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
             folder.end();
}

}  // namespace

std::string file_under(const std::string& folder, const std::string& anchor,
                       const std::string& location, std::string_view what) {
  const auto outside = [&] {
    fail("{} '{}' is not a file under the model's folder", what, location);
  };
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    outside();
  }
  std::error_code error;
  const fs::path named = fs::canonical(folder.empty() ? "." : folder, error);
  const fs::path resolved = fs::canonical(anchor, error).parent_path();
  fs::path path = fs::canonical(named / relative, error);
  if (error) path = fs::canonical(resolved / relative, error);
  if (error) {
    fail(Error::Kind::file, "cannot open {} '{}': {}", what, (named / relative).string(),
         error.message());
  }
  if (!lies_under(path, named) && !lies_under(path, resolved)) outside();
  if (named_paths) named_paths->push_back(path);
  return path;
}

NamedFiles::NamedFiles(std::vector<std::string>& paths)
    : outer_(std::exchange(named_paths, &paths)) {}

NamedFiles::~NamedFiles() { named_paths = outer_; }

}  // namespace rabbet
