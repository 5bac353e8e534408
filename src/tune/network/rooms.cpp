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

std::vector<double> rooms_of(const Spread& spread, std::span<const double> gains, Headroom headroom,
                             int bits) {
  const Margins margins = margins_of(headroom);
  const auto samples = static_cast<double>(spread.samples);
  const double values = static_cast<double>(spread.values) / samples;  // Of a channel in a sample.
  const double own = margins.own + kLoneDeviations / std::sqrt(std::max(values, 1.0));
  // Channels are compared by what they add to their readers: one that is read strongly is weak by
  // design, and not for want of samples.
  std::vector<double> rooms, read_magnitudes, read_deviations;
  for (size_t c = 0; c < gains.size(); ++c) {
    const Spread::Channel& channel = spread.channels[c];
    const double mean = channel.peaks / samples;
    const double variance = std::max(channel.squared_peaks / samples - mean * mean, 0.0);
    // A few samples that agree prove little.
    const double deviation = std::sqrt(variance + std::pow(mean / 4 / samples, 2));
    const double peak = std::max<double>(channel.magnitude(), mean + own * deviation);
    rooms.push_back(peak * (margins.may_clip && bits == 8 ? best_share(channel) : 1));
    read_magnitudes.push_back(channel.magnitude() * gains[c]);
    read_deviations.push_back(deviation * gains[c]);
  }
  const double least = margins.idle * quantile(read_magnitudes, kWeaker);
  const double common = margins.common * quantile(read_deviations, 0.5);
  // One that is hardly read must not widen the whole range.
  const double most = quantile(rooms, 1);
  for (size_t c = 0; c < rooms.size(); ++c) {
    const double wanted =
        gains[c] > 0 ? std::max(rooms[c], least / gains[c]) + common / gains[c] : most;
    rooms[c] = std::min(wanted, most) * (bits == 8 ? 1 : kWordRoom);
  }
  return rooms;
}

}  // namespace rabbet::tune
