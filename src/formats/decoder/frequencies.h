// How fast each pair of a head's features turns, in radians a position, and the ways of slowing
// them for a longer context.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace rabbet::decoder {

using Frequencies = std::vector<double>;

struct Rotary {
  Frequencies frequencies;
  // LongRoPE takes these instead if the context is longer than the original one.
  Frequencies long_frequencies;
  int64_t original_context = 0;
  double amplitude = 1;  // Multiplies the cosines and the sines.
  // What they were made from, which GGUF stores in their place. A factor of 0 means no YaRN.
  double base = 0, yarn_factor = 0;
};

// base ^ (-2 i / features)
Frequencies plain_frequencies(double base, int64_t features);

// Fail unless the divisors are positive, and one for each pair.
Frequencies slowed(Frequencies frequencies, std::span<const double> divisors);
Frequencies slowed(const Frequencies& frequencies, double divisor);

// Both scalings slow by `factor` the pairs that make fewer than `few_turns` in the original
// context, keep those that make more than `many_turns`, and blend the two speeds between.
struct Blend {
  double factor;
  int64_t original_context;
  double few_turns, many_turns;
};
// Linear in the number of turns.
Frequencies llama3_frequencies(Frequencies plain, const Blend& blend);
// Linear in the pair's index. With `truncate` the ends of the ramp are whole numbers.
Frequencies yarn_frequencies(Frequencies plain, double base, const Blend& blend, bool truncate);

constexpr double kYarnFewTurns = 1, kYarnManyTurns = 32;
double yarn_amplitude(double factor, double strength = 1);
double long_rope_amplitude(double factor, int64_t original_context);

}  // namespace rabbet::decoder
