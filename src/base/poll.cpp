#include "base/poll.h"

#include <pthread.h>

#include <ctime>
#include <utility>

#include <rabbet/interruptible.hpp>

#include "base/error.h"
#include "base/watch.h"

namespace rabbet {
namespace {

using namespace std::chrono_literals;

// Soon enough for a person who interrupts, and too seldom to cost the work anything.
constexpr auto kPollEvery = 100ms;
// A thread that waits for a lock looks this often at whether it has been cancelled.
constexpr auto kLockWait = 20ms;

std::chrono::nanoseconds now(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

struct Poll {
  const std::function<bool()>& stop;
  std::chrono::nanoseconds due = now(CLOCK_MONOTONIC_COARSE) + kPollEvery;
  std::atomic<bool> stopped = false;
};

thread_local Poll* thread_poll = nullptr;
thread_local bool inside_poll = false;

// Gives a variable another value for a while.
template <class T>
class Swapped {
 public:
  Swapped(T& variable, T value) : variable_(variable), before_(std::exchange(variable, value)) {}
  ~Swapped() { variable_ = before_; }
  Swapped(const Swapped&) = delete;
  Swapped& operator=(const Swapped&) = delete;

 private:
  T& variable_;
  T before_;
};

}  // namespace

void interruptible(const std::function<bool()>& stop, const std::function<void()>& work) {
  Poll poll{stop};
  const Swapped<Poll*> current(thread_poll, &poll);
  const Watch watch(&poll.stopped);
  work();
}

void poll_caller() noexcept {
  Poll* const poll = thread_poll;
  if (poll == nullptr || now(CLOCK_MONOTONIC_COARSE) < poll->due || poll->stopped) return;
  // Calls that `stop` makes are no part of the work.
  const Swapped<Poll*> no_poll(thread_poll, nullptr);
  const Swapped<const Watch*> no_watch(Watch::current(), nullptr);
  const Swapped<bool> inside(inside_poll, true);
  poll->stopped = poll->stop();
  poll->due = now(CLOCK_MONOTONIC_COARSE) + kPollEvery;
}

void lift_watches() noexcept { Watch::current() = nullptr; }

std::unique_lock<std::mutex> lock_watched(std::mutex& mutex) {
  if (mutex.try_lock()) return {mutex, std::adopt_lock};
  if (inside_poll) {
    fail(Error::Kind::argument, "the model is busy, and an interrupt's handler cannot wait for it");
  }
  while (true) {
    check_watch();
    const std::chrono::nanoseconds end = now(CLOCK_REALTIME) + kLockWait;
    const timespec until{end / 1s, (end % 1s).count()};
    if (pthread_mutex_timedlock(mutex.native_handle(), &until) == 0)
      return {mutex, std::adopt_lock};
  }
}

}  // namespace rabbet
