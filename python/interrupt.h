// Lets Ctrl-C end a long call. Python itself runs signal handlers only between calls.
#pragma once

#include <atomic>
#include <exception>

#include <rabbet/interruptible.hpp>

#include "unlocked.h"

namespace rabbet::python {

using Flag = std::atomic<bool>;

void prepare_interrupts();

// One call into the runtime. On the main thread it runs Python's signal handlers now and then, and
// what they raise ends the call.
class Interrupt {
 public:
  // Does `work` without the GIL.
  template <class Work>
  static void during(const Work& work) {
    Interrupt().run(std::cref(work));
  }

  // Runs the handlers at once, if this is the main thread. True if the call is to end.
  static bool poll();
  // Makes this thread's call raise `error`, once it has ended.
  static void raise_later(std::exception_ptr error);

  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;

 private:
  Interrupt();
  ~Interrupt();
  void run(const std::function<void()>& work);

  Interrupt* outer_;
  std::exception_ptr raised_;
};

}  // namespace rabbet::python
