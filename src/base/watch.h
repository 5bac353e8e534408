// Ends long work early, when it is cancelled or out of time.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

namespace rabbet {

// Fails if the work of this thread is to end. Any loop that can take long calls it.
void check_watch();

// Calls `check_watch` now and then, for a loop whose turns are too short to pay for it.
class Pace {
 public:
  // So many more elements have been worked on.
  void operator()(int64_t elements = 1) {
    left_ -= elements + 1;
    if (left_ >= 0) [[likely]]
      return;
    left_ = kBetweenChecks;
    check_watch();
  }

 private:
  static constexpr int64_t kBetweenChecks = 1 << 17;
  int64_t left_ = kBetweenChecks;
};

// While it lives, `check_watch` on this thread fails once `*cancel` is true or `seconds` have
// passed. Watches nest, and the outer ones still count.
class Watch {
 public:
  explicit Watch(const std::atomic<bool>* cancel, std::optional<double> seconds = {});
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  // This thread's innermost watch, or null. A worker sets it to that of the thread that it helps.
  static const Watch*& current();

 private:
  friend void check_watch();

  const Watch* outer_;
  const std::atomic<bool>* cancel_;
  std::optional<double> seconds_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace rabbet
