// Unseen inputs go further than the samples did, and most where those differ among themselves. So a
// channel's room is counted in deviations of its peaks from sample to sample.
#include "tune/network/rooms.h"

#include <cmath>

namespace rabbet::tune {
namespace {

struct Margins {
  double own;     // Deviations above the mean of its peaks.
  double common;  // Further deviations of the median channel.
  // A channel that was idle may answer to what the samples lack. It gets at least this share of the
  // magnitude of a strong one.
  double idle;
  bool may_clip;
};

Margins margins_of(Headroom headroom) {
  if (headroom == Headroom::tight) return {0, 0.5, 0.05, true};
  return headroom == Headroom::usual ? Margins{2, 1, 0.2, true} : Margins{5, 3, 0.6, false};
}

// The peak of a single value has a longer tail than that of many: so many deviations longer.
constexpr double kLoneDeviations = 4;
// So great a share of the channels is weaker than a strong one.
constexpr double kWeaker = 0.9;
// 16 bits can spare so many times more.
constexpr double kWordRoom = 8;

// Among those that are not 0.
double quantile(std::vector<double> values, double share) {
  std::erase(values, 0.0);
  std::ranges::sort(values);
  return values.empty()
             ? 0
             : values[static_cast<size_t>(share * static_cast<double>(values.size() - 1))];
}

// The share of a channel's magnitude at which rounding and clipping together err least.
double best_share(const Spread::Channel& channel) {
  constexpr int kTrials = 28;
  constexpr double kStep = 0.95, kCodes = 255;
  // What is clipped is local, and rounding is everywhere.
  constexpr double kClippedWeight = 0.5;
  const double magnitude = channel.magnitude();
  const double sides = std::min(-channel.low, channel.high) > magnitude / 4 ? 2 : 1;
  double best = 1, share = 1, least_error = HUGE_VAL;
  for (int trial = 0; trial < kTrials; ++trial, share *= kStep) {
    const double limit = share * magnitude, step = sides * limit / kCodes;
    double error = 0;
    for (int bin = 0; bin < Spread::kBins; ++bin) {
      const double beyond = std::max(0.0, std::abs(channel.centre(bin)) - limit);
      error += static_cast<double>(channel.counts[bin]) *
               (step * step / 12 + kClippedWeight * beyond * beyond);
    }
    if (error >= least_error) break;
    least_error = error;
    best = share;
  }
  return best;
}

}  // namespace

std::vector<double> rooms_of(const Spread& spread, Headroom headroom, int bits) {
  const Margins margins = margins_of(headroom);
  const auto samples = static_cast<double>(spread.samples);
  std::vector<double> magnitudes, means, deviations, rooms;
  for (const Spread::Channel& channel : spread.channels) {
    magnitudes.push_back(channel.magnitude());
    const double mean = means.emplace_back(channel.peaks / samples);
    const double variance = std::max(channel.squared_peaks / samples - mean * mean, 0.0);
    // A few samples that agree prove little.
    deviations.push_back(std::sqrt(variance + std::pow(mean / 4 / samples, 2)));
  }
  const double values = static_cast<double>(spread.values) / samples;  // Of a channel in a sample.
  const double own = margins.own + kLoneDeviations / std::sqrt(std::max(values, 1.0));
  const double common = margins.common * quantile(deviations, 0.5);
  const double least = margins.idle * quantile(magnitudes, kWeaker);
  for (size_t c = 0; c < means.size(); ++c) {
    const double peak = std::max(magnitudes[c], means[c] + own * deviations[c]);
    const double share = margins.may_clip && bits == 8 ? best_share(spread.channels[c]) : 1;
    rooms.push_back((std::max(peak * share, least) + common) * (bits == 8 ? 1 : kWordRoom));
  }
  return rooms;
}

}  // namespace rabbet::tune
