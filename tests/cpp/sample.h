#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <numeric>
#include <random>
#include <string>
#include <vector>

namespace rabbet {

// How many of a test's seeds to run. RABBET_TEST_PERCENT takes a share, for a slow build.
inline uint32_t seeds(uint32_t all) {
  const char* percent = std::getenv("RABBET_TEST_PERCENT");
  return percent == nullptr ? all : std::max<uint32_t>(all * std::stol(percent) / 100, 1);
}

// That many of the seeds below `all`. RABBET_TEST_SEED chooses which, as for the Python tests.
inline std::vector<uint32_t> sampled_seeds(uint32_t all) {
  const char* given = std::getenv("RABBET_TEST_SEED");
  const std::string text = given != nullptr ? given : "";
  std::seed_seq sequence(text.begin(), text.end());
  std::vector<uint32_t> every(all), chosen;
  std::iota(every.begin(), every.end(), 0);
  std::ranges::sample(every, std::back_inserter(chosen), seeds(all), std::mt19937(sequence));
  return chosen;
}

}  // namespace rabbet
