#include "base/watch.h"

#include <utility>

#include "base/error.h"
#include "base/poll.h"

namespace rabbet {

using Clock = std::chrono::steady_clock;

const Watch*& Watch::current() {
  thread_local const Watch* innermost = nullptr;
  return innermost;
}

Watch::Watch(const std::atomic<bool>* cancel, std::optional<double> seconds)
    : outer_(std::exchange(current(), this)),
      cancel_(cancel),
      seconds_(seconds),
      start_(seconds ? Clock::now() : Clock::time_point()) {}

Watch::~Watch() { current() = outer_; }

void check_watch() {
  poll_caller();
  for (const Watch* watch = Watch::current(); watch != nullptr; watch = watch->outer_) {
    if (watch->cancel_ != nullptr && watch->cancel_->load(std::memory_order_relaxed)) {
      fail(Error::Kind::cancelled, "the run was cancelled");
    }
    const std::optional<double>& seconds = watch->seconds_;
    if (seconds && Clock::now() - watch->start_ > std::chrono::duration<double>(*seconds)) {
      fail(Error::Kind::cancelled, "the run passed its timeout of {} s", *seconds);
    }
  }
}

}  // namespace rabbet
