#pragma once

#include <array>
#include <atomic>
#include <memory>

namespace rabbet {

// A few Ts that have been used, for whichever thread next needs one.
template <class T>
class Spare {
 public:
  ~Spare() {
    while (take()) continue;
  }

  // If there is no room, another one is freed.
  void put(std::unique_ptr<T> used) {
    for (auto at = held_.begin(); used && at != held_.end(); ++at)
      used.reset(at->exchange(used.release()));
  }

  // Null if there is none.
  std::unique_ptr<T> take() {
    std::unique_ptr<T> found;
    for (auto at = held_.begin(); !found && at != held_.end(); ++at)
      found.reset(at->exchange(nullptr));
    return found;
  }

 private:
  std::array<std::atomic<T*>, 4> held_{};
};

}  // namespace rabbet
