// How far long work has come, on standard error.
#pragma once

#include <chrono>
#include <string>

namespace rabbet::cli {

constexpr const char* kEraseLine = "\r\x1b[K";

// Such as "[####    ] 5/10".
std::string bar_text(int64_t done, int64_t total);

// A bar on a terminal, and elsewhere a line now and then.
class Meter {
 public:
  Meter() = default;
  Meter(const Meter&) = delete;
  ~Meter() { erase(); }

  // `total` is 0 while it is not known.
  void show(std::string_view stage, int64_t done, int64_t total);
  // Makes room for a message.
  void erase();

 private:
  using Clock = std::chrono::steady_clock;

  std::string drawn_;
  Clock::time_point last_line_ = Clock::now();
};

}  // namespace rabbet::cli
