// Chooses the range of each code.
#pragma once

#include "tune/network/equalise.h"

namespace rabbet::tune {

// How a network's activations become integers.
class Codes {
 public:
  Codes(const Regions& regions, std::span<const Weights> layers, Labels labels,
        const Calibration& calibration, const Writer::Traits& traits, Headroom headroom, int bits);

  // A tensor's elements are divided by their factors, and then rounded to its code.
  const Code& code(TensorId id) const { return codes_.at(regions_.codes.find(id)); }
  bool has_code(TensorId id) const { return codes_.contains(regions_.codes.find(id)); }
  // One for each index along `axis(id)`, or one.
  std::vector<float> factors(TensorId id) const;
  std::optional<int64_t> axis(TensorId id) const { return labels_.axis(id); }
  // The finest code that has these values, and zero.
  Code covering(double low, double high) const;

 private:
  struct Weighted;
  Code best_code(std::span<const Weighted> channels) const;

  const Regions& regions_;
  Labels labels_;
  Equalised equalised_;
  DType dtype_;
  bool is_centred_;
  std::map<TensorId, Code> codes_;
};

// The integer that stands for x, and the real that an integer stands for.
double encoded(const Code& code, double x);
inline double decoded(const Code& code, double stored) { return (stored - code.zero) * code.scale; }

}  // namespace rabbet::tune
