// Lets Ctrl-C end a run on the main thread. Python itself looks at signals only between calls.
#pragma once

#include <atomic>

namespace rabbet::python {

using Flag = std::atomic<bool>;

// Notes which thread is the main one.
void prepare_interrupts();

// While it lives on the main thread, Ctrl-C sets `flag()`, unless the program has a handler of its
// own. Making one needs the GIL.
class Interrupt {
 public:
  // `stop` is the flag, if the run has one already.
  explicit Interrupt(Flag* stop);
  ~Interrupt();
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;

  const Flag* flag() const { return flag_; }

 private:
  Flag* flag_;
  bool armed_ = false;
};

}  // namespace rabbet::python
