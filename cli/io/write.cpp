#include "io/write.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "io/messages.h"
#include "io/strings.h"

namespace rabbet::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_write(const std::string& path, int cause = errno) {
  stop("cannot write {}: {}", path, std::strerror(cause));
}

fs::file_status status_of(const std::string& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!fs::status_known(status)) cannot_write(path, error.value());
  return status;
}

// What is written where it is, and never replaced.
bool is_stream(const std::string& path) {
  return is_standard_output(path) || fs::is_other(status_of(path));
}

// Standard output is not opened anew, which would empty a file that it appends to.
FileHandle open_stream(const std::string& path) {
  FileHandle file(is_standard_output(path) ? fdopen(dup(STDOUT_FILENO), "wb")
                                           : std::fopen(path.c_str(), "wb"));
  if (!file) cannot_write(path);
  return file;
}

// Also where a link leads to a file that is yet to be made.
fs::path behind_links(fs::path path) {
  while (fs::is_symlink(path)) path = path.parent_path() / fs::read_symlink(path);
  return path;
}

// A new file that is to take the place of `path`, and has its permissions.
FileHandle create(const fs::path& name, const std::string& path) {
  const fs::file_status old = status_of(path);
  FileHandle file(std::fopen(name.c_str(), "wbx"));
  if (!file) cannot_write(path);
  if (std::error_code ignored; fs::exists(old)) fs::permissions(name, old.permissions(), ignored);
  return file;
}

// The first name that is free, of those such as "answers.part1.jsonl" beside `target`.
fs::path part_name(const fs::path& target) {
  for (int number = 1;; ++number) {
    fs::path name = target.parent_path() / fmt::format("{}.part{}{}", target.stem().string(),
                                                       number, target.extension().string());
    if (!fs::exists(fs::symlink_status(name))) return name;
  }
}

// Unbuffered, so that nothing of a failed write is left to follow later.
bool put(const FileHandle& file, std::string_view content) {
  while (!content.empty()) {
    const ssize_t count = write(fileno(file.get()), content.data(), content.size());
    if (count < 0) return false;
    content.remove_prefix(count);
  }
  return true;
}

bool move_into_place(const FileHandle& file, const fs::path& name, const std::string& path) {
  return fsync(fileno(file.get())) == 0 &&
         std::rename(name.c_str(), behind_links(path).c_str()) == 0;
}

// A hidden file beside `path`, for as long as this lives.
struct TemporaryFile {
  explicit TemporaryFile(const std::string& path)
      : name(part_name(behind_links(path).parent_path() / fmt::format(".rabbet-{}", getpid()))),
        file(create(name, path)) {}
  ~TemporaryFile() { std::remove(name.c_str()); }

  DeferredSignals deferred;
  fs::path name;
  FileHandle file;
};

}  // namespace

bool is_standard_output(const std::string& path) {
  return path == kStandardOutput || same_file(path, kStandardOutput);
}

std::string format_of(const std::string& path) {
  std::string suffix = lower_case(fs::path(path).extension().string());
  const bool neutral = suffix.find_first_not_of(".0123456789-_") == suffix.npos ||
                       suffix == ".bin" || suffix == ".dat" || suffix == ".out" || suffix == ".tmp";
  return neutral ? "" : suffix;
}

bool has_format(const std::string& path, std::string_view formats) {
  const std::string format = format_of(path);
  return format.empty() || std::ranges::count(split(formats, " "), format) > 0;
}

void check_format(const std::string& path, std::string_view formats) {
  if (has_format(path, formats)) return;
  throw UsageError(fmt::format("{}: cannot write this as {}; end the name in one of {}", path,
                               format_of(path), formats));
}

void check_output(const std::string& path, std::span<const std::string> inputs) {
  if (path.empty()) return;
  const fs::file_status status = status_of(path);
  if (fs::is_directory(status) || path.ends_with('/')) cannot_write(path, EISDIR);
  for (const std::string& input : inputs) {
    if (fs::is_regular_file(status) && same_file(path, input)) {
      throw UsageError(fmt::format("{} is {} of this call, and would be overwritten", path,
                                   input == path ? "an input" : "the input " + input));
    }
  }
  if (is_standard_output(path)) return;
  if (fs::exists(status) && access(path.c_str(), W_OK) != 0) cannot_write(path);
  if (!is_stream(path)) const TemporaryFile trial(path);
}

bool same_target(const std::string& a, const std::string& b) {
  const auto place = [](const std::string& path) {
    return fs::weakly_canonical(fs::absolute(behind_links(path)));
  };
  return same_file(a, b) || (!is_stream(a) && !is_stream(b) && place(a) == place(b));
}

void make_folder(const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) stop("cannot make the folder {}: {}", folder, error.message());
  if (access(folder.c_str(), W_OK) != 0)
    stop("cannot write in {}: {}", folder, std::strerror(errno));
}

void write_file(const std::string& path, std::string_view content) {
  if (is_stream(path)) {
    const FileHandle file = open_stream(path);
    if (!put(file, content)) cannot_write(path);
    return;
  }
  const TemporaryFile temporary(path);
  if (!put(temporary.file, content) || !move_into_place(temporary.file, temporary.name, path))
    cannot_write(path);
}

Journal::Journal(std::string path, bool as_list) : path_(std::move(path)), as_list_(as_list) {}

Journal::~Journal() {
  if (own_.empty()) return;
  if (bytes_ == 0) {
    std::remove(own_.c_str());
  } else {
    complain(whereabouts());
  }
}

std::string Journal::whereabouts() const { return "the results so far are in " + printable(own_); }

void Journal::open() {
  if (is_stream(path_)) {
    file_ = open_stream(path_);
    if (as_list_) last_words_.emplace(fileno(file_.get()), "]\n");
    return;
  }
  const fs::path target = behind_links(path_);
  const fs::path name = fs::exists(target) ? part_name(target) : target;
  file_ = create(name, path_);
  own_ = name;
  last_words_.emplace(STDERR_FILENO, fmt::format("rabbet: {}\n", whereabouts()));
}

void Journal::append(std::string_view text) {
  std::optional<DeferredSignals> deferred;
  // A pipe may never take the rest, so a signal cannot wait for it.
  if (fs::is_regular_file(own_.empty() ? path_ : own_)) deferred.emplace();
  if (!put(file_, text)) {
    const int cause = errno;
    if (!own_.empty()) fs::resize_file(own_, bytes_);
    cannot_write(path_, cause);
  }
  bytes_ += std::ssize(text);
}

void Journal::add(const std::string& line) {
  if (!file_) open();
  append((!as_list_ ? "" : bytes_ == 0 ? "[" : ",") + line);
}

void Journal::finish() {
  last_words_.reset();
  if (as_list_) append("]\n");
  if (!own_.empty() && !move_into_place(file_, own_, path_)) cannot_write(path_);
  own_.clear();
}

}  // namespace rabbet::cli
