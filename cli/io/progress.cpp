#include "io/progress.h"

#include <fmt/core.h>
#include <unistd.h>

namespace rabbet::cli {

std::string bar_text(int64_t done, int64_t total) {
  constexpr int64_t kWidth = 40;
  return fmt::format("[{:<{}}] {}/{}", std::string(kWidth * done / total, '#'), kWidth, done,
                     total);
}

void Meter::show(std::string_view stage, int64_t done, int64_t total) {
  constexpr std::chrono::seconds kBetweenLines(10);
  if (isatty(STDERR_FILENO)) {
    const std::string line = total > 0 ? fmt::format("{} {}", bar_text(done, total), stage)
                                       : fmt::format("{} {}", stage, done);
    if (line != drawn_) std::fputs((kEraseLine + line).c_str(), stderr);
    drawn_ = line;
  } else if (Clock::now() - last_line_ >= kBetweenLines) {
    last_line_ = Clock::now();
    const std::string of_total = total > 0 ? fmt::format("/{}", total) : "";
    std::fputs(fmt::format("{}: {}{}\n", stage, done, of_total).c_str(), stderr);
  }
}

void Meter::erase() {
  if (!drawn_.empty()) std::fputs(kEraseLine, stderr);
  drawn_.clear();
}

}  // namespace rabbet::cli
