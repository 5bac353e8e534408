#include "ops/resampling.h"

#include <algorithm>
#include <cmath>

#include "base/allowance.h"
#include "base/error.h"

namespace rabbet {
namespace {

constexpr double kFar = 0x1p60;  // Up to here, positions can be added as integers.

double weight_at(double distance, const Filter& filter) {
  const double x = std::abs(distance) / filter.stretch, a = filter.cubic_a;
  if (filter.kind == Filter::Kind::nearest) return 1;
  if (filter.kind == Filter::Kind::linear) return std::max(0.0, 1 - x);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? ((x - 5) * x + 8) * x * a - 4 * a : 0;
}

// The taps that have no weight read the heaviest tap's element instead, and share its weight.
void redirect_unweighted(std::span<int64_t> indices, std::span<double> weights) {
  const auto heaviest = std::ranges::max_element(weights) - weights.begin();
  weights[heaviest] /= static_cast<double>(std::ranges::count(weights, 0.0) + 1);
  for (size_t tap = 0; tap < weights.size(); ++tap) {
    if (weights[tap] != 0) continue;
    indices[tap] = indices[heaviest];
    weights[tap] = weights[heaviest];
  }
}

}  // namespace

int64_t taps_of(const Filter& filter) {
  const double radius = filter.stretch * (filter.kind == Filter::Kind::cubic ? 2 : 1);
  return filter.kind == Filter::Kind::nearest ? 1
                                              : 2 * std::llround(std::ceil(std::min(radius, kFar)));
}

Resampling resampling(int64_t extent, std::span<const double> coordinates, const Filter& filter) {
  if (extent == 0 && !coordinates.empty()) fail("an empty axis cannot be resized");
  const int64_t taps = taps_of(filter);
  spend_table(checked_mul(taps, std::ssize(coordinates)), sizeof(int64_t) + sizeof(double));
  Resampling table;
  for (const double coordinate : coordinates) {
    if (!(std::abs(coordinate) < kFar)) fail("a coordinate is {}", coordinate);
    const int64_t first = std::llround(std::floor(coordinate)) - (taps - 1) / 2;
    double total = 0;
    for (int64_t source = first; source < first + taps; ++source) {
      const int64_t index = std::clamp<int64_t>(source, 0, extent - 1);
      const bool excluded = filter.exclude_outside && index != source;
      table.indices.push_back(index);
      total += table.weights.emplace_back(excluded ? 0 : weight_at(source - coordinate, filter));
    }
    if (total == 0) continue;
    for (double& weight : std::span(table.weights).last(taps)) weight /= total;
    if (filter.skips_unweighted)
      redirect_unweighted(std::span(table.indices).last(taps), std::span(table.weights).last(taps));
  }
  return table;
}

}  // namespace rabbet
