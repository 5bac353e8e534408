// Lets Ctrl-C end a run on the main thread. Python itself looks at signals only between calls.
#pragma once

#include <atomic>

namespace rabbet::python {

// Puts a handler in front of Python's, unless the program has a handler of its own.
void watch_interrupts();

// A flag, just cleared, that Ctrl-C sets; null on any thread but the main one.
const std::atomic<bool>* interrupt_flag();

}  // namespace rabbet::python
