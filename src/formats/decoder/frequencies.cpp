#include "formats/decoder/frequencies.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace rabbet::decoder {
namespace {

constexpr double kFullTurn = 2 * std::numbers::pi;

// `share` of the way from a frequency to its slowed form.
double blended(double frequency, double factor, double share) {
  return std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0));
}

}  // namespace

Frequencies plain_frequencies(double base, int64_t features) {
  if (features < 2 || features % 2 != 0)
    fail("{} features of a head cannot turn in pairs", features);
  if (base <= 1) fail("the rotary base must be more than 1, not {}", base);
  // In float32, whose rounding is part of what the model was trained with.
  Frequencies frequencies;
  for (int64_t i = 0; i < features; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(features);
    frequencies.push_back(1 / std::pow(static_cast<float>(base), exponent));
  }
  return frequencies;
}

Frequencies slowed(Frequencies frequencies, std::span<const double> divisors) {
  if (divisors.size() != frequencies.size()) {
    fail("expected {} rotary factors, found {}", frequencies.size(), divisors.size());
  }
  for (size_t i = 0; i < divisors.size(); ++i) {
    if (!(divisors[i] > 0)) fail("a rotary factor must be positive, not {}", divisors[i]);
    frequencies[i] /= divisors[i];
  }
  return frequencies;
}

Frequencies slowed(const Frequencies& frequencies, double divisor) {
  return slowed(frequencies, std::vector(frequencies.size(), divisor));
}

Frequencies llama3_frequencies(Frequencies plain, const Blend& blend) {
  for (double& frequency : plain) {
    const double turns = static_cast<double>(blend.original_context) * frequency / kFullTurn;
    const double share = turns <= blend.few_turns ? 1
                         : turns >= blend.many_turns
                             ? 0
                             : (blend.many_turns - turns) / (blend.many_turns - blend.few_turns);
    frequency = blended(frequency, blend.factor, share);
  }
  return plain;
}

Frequencies yarn_frequencies(Frequencies plain, double base, const Blend& blend, bool truncate) {
  const auto pairs = static_cast<double>(plain.size());
  const auto index_making = [&](double turns) {
    const double period = static_cast<double>(blend.original_context) / (turns * kFullTurn);
    return pairs * std::log(period) / std::log(base);
  };
  const double fast = index_making(blend.many_turns), slow = index_making(blend.few_turns);
  const double first = std::max(truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(truncate ? std::ceil(slow) : slow, 2 * pairs - 1);
  constexpr double kStep = 0.001;  // The length of a ramp whose ends meet.
  const double length = first == last ? kStep : last - first;
  for (size_t i = 0; i < plain.size(); ++i) {
    plain[i] = blended(plain[i], blend.factor, (static_cast<double>(i) - first) / length);
  }
  return plain;
}

double yarn_amplitude(double factor, double strength) {
  return factor <= 1 ? 1 : 1 + 0.1 * strength * std::log(factor);
}

double long_rope_amplitude(double factor, int64_t original_context) {
  return factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original_context));
}

}  // namespace rabbet::decoder
