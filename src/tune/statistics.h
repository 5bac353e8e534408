// What calibration learns of a tensor. These take float32.
#pragma once

#include "tune/moments.h"

namespace rabbet::tune {

// The values of each channel of a tensor. All samples go through `widen`, and then through `count`.
class Spread {
 public:
  static constexpr int kBins = 32;
  struct Channel {
    float magnitude() const { return std::max(-low, high); }
    float centre(int bin) const {
      return low + (high - low) * (static_cast<float>(bin) + 0.5F) / kBins;
    }

    float low = 0, high = 0;
    double squares = 0;
    double peaks = 0, squared_peaks = 0;  // Sums of each sample's largest magnitude.
    std::array<int64_t, kBins> counts{};  // Zeros are left out, since every code has them exactly.
  };

  // Without an axis, the tensor is one channel.
  Spread(std::optional<int64_t> axis, int64_t channels) : channels(channels), axis_(axis) {}

  // False if an element is not finite.
  bool widen(const Tensor& x);
  void count(const Tensor& x);

  std::vector<Channel> channels;
  int64_t samples = 0, values = 0;  // The latter of one channel, in all samples.

 private:
  template <class Visit>
  void for_each_run(const Tensor& x, const Visit& visit) const;

  std::optional<int64_t> axis_;
};

// Adds to `moments` at most so many of the rows that a product reads from x, drawn evenly. For a
// convolution those are its windows; otherwise they are runs of x.
void add_rows(Moments& moments, const Tensor& x, int64_t channel_axis,
              const std::optional<Window>& window, int64_t most_rows);

}  // namespace rabbet::tune
