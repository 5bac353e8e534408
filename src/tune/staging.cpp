#include "tune/staging.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "base/error.h"

namespace rabbet::tune {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_write(const fs::path& path, std::string_view cause) {
  fail(Error::Kind::file, "cannot write '{}': {}", path.string(), cause);
}

void move_into_place(const fs::path& file, const fs::path& target) {
  std::error_code absent;
  if (const fs::file_status old = fs::status(target, absent); fs::exists(old))
    fs::permissions(file, old.permissions(), absent);
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  const bool moved =
      descriptor >= 0 && fsync(descriptor) == 0 && std::rename(file.c_str(), target.c_str()) == 0;
  const int cause = errno;
  if (descriptor >= 0) close(descriptor);
  if (!moved) cannot_write(target, std::strerror(cause));
}

}  // namespace

Staging::Staging(const std::string& target, std::vector<std::string> sources)
    : sources_(std::move(sources)), target_(target) {
  check(target_);
  std::error_code error;
  // A link stays, and what it leads to is replaced.
  target_ = fs::weakly_canonical(fs::absolute(target_, error), error);
  std::string folder = target_.parent_path() / ".rabbet-XXXXXX";
  if (error) cannot_write(target, error.message());
  if (mkdtemp(folder.data()) == nullptr) cannot_write(target, std::strerror(errno));
  folder_ = folder;
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void Staging::check(const fs::path& target) const {
  std::error_code absent;
  for (const std::string& source : sources_) {
    if (!fs::equivalent(source, target, absent)) continue;
    fail(Error::Kind::argument,
         "the target '{}' is the source, or one of its files: it is never "
         "overwritten",
         target.string());
  }
  if (!target.has_filename() ||
      (fs::exists(target, absent) && !fs::is_regular_file(target, absent)))
    cannot_write(target, "expected the name of a regular file");
}

std::vector<fs::path> Staging::files() const {
  std::vector<fs::path> all;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; entry != end; entry.increment(error))
    all.push_back(entry->path());
  if (error) cannot_write(target_, error.message());
  return all;
}

std::string Staging::fresh_path() {
  for (const fs::path& file : files()) std::remove(file.c_str());
  return folder_ / target_.filename();
}

int64_t Staging::bytes() const {
  uintmax_t total = 0;
  std::error_code ignored;
  for (const fs::path& file : files()) total += fs::file_size(file, ignored);
  return static_cast<int64_t>(total);
}

void Staging::commit() const {
  const fs::path own = folder_ / target_.filename();
  for (const fs::path& file : files()) check(target_.parent_path() / file.filename());
  for (const fs::path& file : files()) {
    if (file == own) continue;
    // An older model must not be left to read the new data.
    std::remove(target_.c_str());
    move_into_place(file, target_.parent_path() / file.filename());
  }
  move_into_place(own, target_);
}

}  // namespace rabbet::tune
