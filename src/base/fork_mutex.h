#pragma once

#include <cstdint>
#include <mutex>

namespace rabbet {

// A mutex that the child of a fork finds free, whichever thread held it.
class ForkMutex : public std::mutex {
 public:
  enum class Fork : uint8_t {
    waits,   // What it guards is whole in the child. Its holder must not fork, nor take another.
    passes,  // For a holder that may take for ever, or may fork.
  };

  explicit ForkMutex(Fork fork = Fork::waits);
  ~ForkMutex();

 private:
  static void before_fork();
  static void in_parent();
  static void in_child();

  Fork fork_;
};

}  // namespace rabbet
