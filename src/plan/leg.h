#pragma once

#include <cstdint>

namespace rabbet {

// One way to run the steps from `first` to `last`: whole if that is one step, or else as a chain.
struct Leg {
  int64_t first = 0, last = 0;
  int64_t pixels = 0;  // About how many a band has.
  bool frugal = false;
  double seconds = 0;         // By the clock, on all threads.
  int64_t scratch_bytes = 0;  // Of all threads.
  int64_t live_bytes = 0;     // Whole tensors, rings and scratch.
};

}  // namespace rabbet
