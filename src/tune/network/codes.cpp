#include "tune/network/codes.h"

namespace rabbet::tune {
namespace {

// Each end of a range is tried at so many places, each this much of the last.
constexpr int kTrials = 24;
constexpr double kShrink = 0.92;

}  // namespace

// A channel as it is coded, and how much a squared error in those units counts.
struct Codes::Weighted {
  const Spread::Channel* channel;
  double factor, weight;
};

Codes::Codes(const Regions& regions, std::span<const Weights> layers, Labels labels,
             const Calibration& calibration, const Writer::Traits& traits, Headroom headroom,
             int bits)
    : regions_(regions),
      labels_(std::move(labels)),
      equalised_(equalise(regions, layers, calibration, headroom, bits, labels_)),
      dtype_(bits == 8 ? traits.bytes : traits.words),
      is_centred_(bits != 8 && traits.centres_words) {
  std::map<TensorId, std::vector<Weighted>> by_code;
  std::map<TensorId, int> origins;
  for (const auto& [id, spread] : calibration.spreads) {
    const Dims own = labels_.of(id);
    const std::vector<double> importance = importance_of(equalised_, own);
    std::vector<Weighted>& channels = by_code[regions.codes.find(id)];
    double signal = 0;
    for (size_t c = 0; c < own.size(); ++c) signal += importance[c] * spread.channels[c].squares;
    for (size_t c = 0; c < own.size(); ++c) {
      // Its values are stretched to fill its room.
      const double factor = equalised_.factors[own[c]], seen = spread.channels[c].magnitude();
      if (seen == 0) continue;
      channels.push_back({&spread.channels[c], factor * seen / equalised_.rooms[id][c],
                          signal > 0 ? importance[c] * factor * factor / signal : 0});
    }
    ++origins[regions.codes.find(id)];
  }
  for (const auto& [id, channels] : by_code) codes_[id] = best_code(channels);
  for (const auto& [node, link] : regions.links) {
    const TensorId id = regions.codes.find(link.lowered.outputs[0]);
    if (link.form.result && origins[id] == 1) codes_[id] = *link.form.result;
  }
}

std::vector<float> Codes::factors(TensorId id) const {
  std::vector<float> result;
  for (const int64_t label : labels_.of(id)) result.push_back(equalised_.factors[label]);
  return result;
}

Code Codes::covering(double low, double high) const {
  // Below this, a product of scales would no longer be a normal float.
  constexpr double kLeastRange = 0x1p-40;
  const double least = real(lowest(dtype_), dtype_), most = real(highest(dtype_), dtype_);
  low = std::min(low, 0.0);
  high = std::max(high, 0.0);
  if (high - low < kLeastRange) high = 1;
  if (is_centred_) return {dtype_, static_cast<float>(std::max(-low, high) / most), 0};
  const double scale = (high - low) / (most - least);
  return {dtype_, static_cast<float>(scale),
          static_cast<int32_t>(least - std::nearbyint(low / scale))};
}

Code Codes::best_code(std::span<const Weighted> channels) const {
  std::array<double, 2> ends{};  // Their magnitudes, below zero and above.
  double rounded = 0;
  for (const auto& [channel, factor, weight] : channels) {
    ends = {std::max(ends[0], -channel->low / factor), std::max(ends[1], channel->high / factor)};
    for (const int64_t count : channel->counts) rounded += weight * static_cast<double>(count);
  }
  std::array<std::array<double, kTrials>, 2> limits{}, clipped{};
  for (const int side : {0, 1}) {
    for (int i = 0; i < kTrials; ++i) limits[side][i] = ends[side] * std::pow(kShrink, i);
  }
  for (const auto& [channel, factor, weight] : channels) {
    for (int bin = 0; bin < Spread::kBins; ++bin) {
      const double x = channel->centre(bin) / factor,
                   share = weight * static_cast<double>(channel->counts[bin]);
      const int side = x > 0 ? 1 : 0;
      for (int i = kTrials - 1; i > 0 && std::abs(x) > limits[side][i]; --i)
        clipped[side][i] +=
            share * (std::abs(x) - limits[side][i]) * (std::abs(x) - limits[side][i]);
    }
  }
  Code best = covering(-ends[0], ends[1]);
  double least_error = HUGE_VAL;
  for (int low = 0; low < kTrials; ++low) {
    for (int high = 0; high < kTrials; ++high) {
      const Code code = covering(-limits[0][low], limits[1][high]);
      const double error =
          rounded * code.scale * code.scale / 12 + clipped[0][low] + clipped[1][high];
      if (error >= least_error) continue;
      least_error = error;
      best = code;
    }
  }
  return best;
}

double encoded(const Code& code, double x) {
  return std::clamp(std::nearbyint(x / code.scale) + code.zero,
                    real(lowest(code.dtype), code.dtype), real(highest(code.dtype), code.dtype));
}

}  // namespace rabbet::tune
