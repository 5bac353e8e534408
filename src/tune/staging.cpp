#include "tune/staging.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <functional>

#include "base/error.h"

namespace rabbet::tune {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_write(const fs::path& path, std::string_view cause) {
  fail(Error::Kind::file, "cannot write '{}': {}", path.string(), cause);
}

// Its bytes reach the disk before its name does.
void flush(const fs::path& file, const fs::path& target) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  const bool flushed = descriptor >= 0 && fsync(descriptor) == 0;
  const int cause = errno;
  if (descriptor >= 0) close(descriptor);
  if (!flushed) cannot_write(target, std::strerror(cause));
}

void move_into_place(const fs::path& file, const fs::path& target) {
  std::error_code absent;
  if (const fs::file_status old = fs::status(target, absent); fs::exists(old))
    fs::permissions(file, old.permissions(), absent);
  if (std::rename(file.c_str(), target.c_str()) != 0) cannot_write(target, std::strerror(errno));
}

bool is_folder(const fs::path& path) {
  std::error_code absent;
  return fs::is_directory(path, absent);
}

// Errors name the `target`.
std::vector<fs::path> entries_of(const fs::path& folder, const fs::path& target) {
  std::vector<fs::path> all;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error))
    all.push_back(entry->path());
  if (error) cannot_write(target, error.message());
  return all;
}

// Visits all that is under `from`, and then itself, each with its place under `to`.
void for_each_place(const fs::path& from, const fs::path& to,
                    const std::function<void(const fs::path&, const fs::path&)>& visit) {
  if (is_folder(from)) {
    for (const fs::path& entry : entries_of(from, to))
      for_each_place(entry, to / entry.filename(), visit);
  }
  visit(from, to);
}

// A folder that is new appears at once.
void merge_into_place(const fs::path& from, const fs::path& to) {
  if (!is_folder(from) || !is_folder(to)) return move_into_place(from, to);
  for (const fs::path& entry : entries_of(from, to)) merge_into_place(entry, to / entry.filename());
}

}  // namespace

Staging::Staging(const std::string& target, std::vector<std::string> sources)
    : sources_(std::move(sources)), target_(target), names_folder_(target.ends_with('/')) {
  if (target.empty()) cannot_write(target, "expected the name of a regular file");
  check(target_, names_folder_ || is_folder(target_));
  std::error_code error;
  // A link stays, and what it leads to is replaced.
  target_ = fs::weakly_canonical(fs::absolute(target_, error), error);
  if (!target_.has_filename()) target_ = target_.parent_path();
  // Files move only within one file system, of which a folder may be the root.
  std::string folder = (is_folder(target_) ? target_ : target_.parent_path()) / ".rabbet-XXXXXX";
  if (error) cannot_write(target, error.message());
  if (mkdtemp(folder.data()) == nullptr) cannot_write(target, std::strerror(errno));
  folder_ = folder;
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void Staging::expect_file() const {
  if (names_folder_) cannot_write(target_ / "", "expected the name of a regular file");
  check(target_, /*as_folder=*/false);
}

void Staging::check(const fs::path& target, bool as_folder) const {
  std::error_code absent;
  for (const std::string& source : sources_) {
    if (!fs::equivalent(source, target, absent)) continue;
    fail(Error::Kind::argument,
         "the target '{}' is the source, or one of its files: it is never "
         "overwritten",
         target.string());
  }
  if (!fs::exists(target, absent)) return;
  if (as_folder && !is_folder(target)) cannot_write(target, "expected the name of a folder");
  if (!as_folder && !fs::is_regular_file(target, absent))
    cannot_write(target, "expected the name of a regular file");
}

std::vector<fs::path> Staging::files() const { return entries_of(folder_, target_); }

std::string Staging::fresh_path() {
  std::error_code ignored;
  for (const fs::path& file : files()) fs::remove_all(file, ignored);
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
  if (!is_folder(own)) expect_file();
  // All that is likely to fail does so before anything has moved.
  for (const fs::path& file : files()) {
    for_each_place(file, target_.parent_path() / file.filename(),
                   [&](const fs::path& from, const fs::path& to) {
                     check(to, is_folder(from));
                     flush(from, to);
                   });
  }
  for (const fs::path& file : files()) {
    if (file == own) continue;
    // An older model must not be left to read the new data.
    std::remove(target_.c_str());
    move_into_place(file, target_.parent_path() / file.filename());
  }
  merge_into_place(own, target_);
}

}  // namespace rabbet::tune
