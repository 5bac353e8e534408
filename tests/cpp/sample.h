#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>

namespace rabbet {

// How many of a test's seeds to run. RABBET_TEST_PERCENT takes the first few, for an emulator.
inline uint32_t seeds(uint32_t all) {
  const char* percent = std::getenv("RABBET_TEST_PERCENT");
  return percent == nullptr ? all : std::max<uint32_t>(all * std::stol(percent) / 100, 1);
}

}  // namespace rabbet
