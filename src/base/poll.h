// Lets the caller of a long call look up from it: see `interruptible`.
#pragma once

#include <mutex>

namespace rabbet {

// Asks this thread's caller whether to stop, if that is due. The next `check_watch` then fails, on
// the workers too.
void poll_caller() noexcept;

// Nothing ends the work of this thread any more, until its innermost Watch is gone.
void lift_watches() noexcept;

// Locks a mutex that another may hold for long, unless the work of this thread is to end first.
std::unique_lock<std::mutex> lock_watched(std::mutex& mutex);

}  // namespace rabbet
