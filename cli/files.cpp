#include "files.h"

#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "text.h"

namespace rabbet::cli {
namespace {

namespace fs = std::filesystem;

struct Closer {
  void operator()(FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<FILE, Closer>;

bool put(const File& file, std::string_view content) {
  return file && std::fwrite(content.data(), 1, content.size(), file.get()) == content.size() &&
         std::fflush(file.get()) == 0;
}

// While this lives, a signal to end the process waits, so that no temporary file is left behind.
class DeferredSignals {
 public:
  DeferredSignals() {
    for (size_t i = 0; i < std::size(kSignals); ++i) {
      before_[i] = std::signal(kSignals[i], [](int signal) { pending_ = signal; });
    }
  }
  ~DeferredSignals() {
    for (size_t i = 0; i < std::size(kSignals); ++i) std::signal(kSignals[i], before_[i]);
    if (pending_ && pending_ != SIGXFSZ) std::raise(pending_);  // That one is a failed write.
  }

 private:
  static constexpr int kSignals[] = {SIGINT, SIGTERM, SIGHUP, SIGXFSZ};
  static inline volatile std::sig_atomic_t pending_ = 0;
  void (*before_[std::size(kSignals)])(int);
};

}  // namespace

std::string read_file(const std::string& path, size_t most) {
  const File file(std::fopen(path.c_str(), "rb"));
  std::string content;
  char block[1 << 16];
  while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
    content.append(block, std::fread(block, 1, sizeof block, file.get()));
    if (content.size() > most) stop("{}: expected at most {} bytes, found more", path, most);
  }
  if (!file || std::ferror(file.get())) stop("cannot read {}: {}", path, std::strerror(errno));
  return content;
}

void write_file(const std::string& path, std::string_view content) {
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    if (put(File(std::fopen(path.c_str(), "wb")), content)) return;
    stop("cannot write {}: {}", path, std::strerror(errno));
  }
  const fs::path target = fs::exists(old) ? fs::canonical(path) : fs::path(path);
  const fs::path temporary = target.parent_path() / fmt::format(".rabbet-{}.part", getpid());
  const DeferredSignals deferred;
  fs::remove(temporary, ignored);
  const File file(std::fopen(temporary.c_str(), "wbx"));
  if (fs::exists(old)) fs::permissions(temporary, old.permissions(), ignored);
  if (put(file, content) && fsync(fileno(file.get())) == 0 &&
      std::rename(temporary.c_str(), target.c_str()) == 0) {
    return;
  }
  const int error = errno;
  fs::remove(temporary, ignored);
  stop("cannot write {}: {}", path, std::strerror(error));
}

}  // namespace rabbet::cli
