#pragma once

#include <Python.h>
#include <unistd.h>

namespace rabbet::python {

// Lets other Python threads run for as long as this lives.
class Unlocked {
 public:
  Unlocked() = default;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // At exit, Python ends a daemon thread here by unwinding it, which would abort the process.
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace rabbet::python
