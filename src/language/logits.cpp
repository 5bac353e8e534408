#include "language/logits.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

#include "base/error.h"

namespace rabbet::language {
namespace {

// Every processor has vectors of this width.
constexpr size_t kLanes = 4;
using Floats = float __attribute__((vector_size(16)));
using Bits = uint32_t __attribute__((vector_size(16)));

// Past the end of the row there is -inf.
inline Floats lanes_at(Logits logits, size_t first) {
  Floats lanes;
  if (first + kLanes <= logits.size()) [[likely]] {
    std::memcpy(&lanes, &logits[first], sizeof lanes);
    return lanes;
  }
  const auto at = [&](size_t id) { return id < logits.size() ? logits[id] : kNever; };
  return Floats{at(first), at(first + 1), at(first + 2), kNever};
}

constexpr size_t kScanned = 32;

bool any_above(std::span<const float, kScanned> logits, float floor) {
  auto none = Floats{} == 0;
#pragma GCC unroll 8
  for (size_t first = 0; first < kScanned; first += kLanes)
    none &= lanes_at(logits, first) <= floor;
  return (none[0] & none[1] & none[2] & none[3]) == 0;
}

// Visits each NaN too. A visit may raise the floor.
template <class Visit>
void visit_above(Logits logits, const float& floor, const Visit& visit) {
  for (size_t first = 0; first < logits.size(); first += kScanned) {
    const size_t end = std::min(first + kScanned, logits.size());
    if (end - first == kScanned && !any_above(logits.subspan(first).first<kScanned>(), floor))
      continue;
    for (size_t id = first; id < end; ++id) {
      if (!(logits[id] <= floor)) visit(static_cast<int32_t>(id));
    }
  }
}

// log(2)^k / k!
constexpr float taylor(int k) {
  double term = 1;
  for (int i = 1; i <= k; ++i) term *= std::numbers::ln2 / i;
  return static_cast<float>(term);
}

// For x <= 0: 2^n 2^r, where n is the nearest whole number. It gives no denormals.
inline Floats two_to_the(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves n in the low bits.
  constexpr std::array kTerms{taylor(0), taylor(1), taylor(2), taylor(3),
                              taylor(4), taylor(5), taylor(6)};
  const Floats rounded = x + kRounder, r = x - (rounded - kRounder), square = r * r;
  const auto pair = [&](int k) { return kTerms[k] + r * kTerms[k + 1]; };
  const Floats series =
      pair(0) + square * pair(2) + square * square * (pair(4) + square * kTerms[6]);
  const Bits result = std::bit_cast<Bits>(series) + (std::bit_cast<Bits>(rounded) << 23);
  return x > -125 ? std::bit_cast<Floats>(result) : Floats{};
}

// Weights are summed in float over so many tokens, and those sums in double.
constexpr size_t kSummed = 128;

struct Weights {
  Weights(Logits logits, float largest, double temperature)
      : logits(logits),
        largest(largest),
        scale(static_cast<float>(std::clamp(std::numbers::log2e / temperature, 1e-37, 1e37))),
        sums((logits.size() + kSummed - 1) / kSummed) {
    for (size_t i = 0; i < sums.size(); ++i) {
      Floats sum{};
      for (size_t id = i * kSummed; id < (i + 1) * kSummed; id += kLanes) sum += at(id);
      sums[i] = double{sum[0]} + sum[1] + sum[2] + sum[3];
    }
  }
  Floats at(size_t first) const { return two_to_the((lanes_at(logits, first) - largest) * scale); }
  double total() const { return std::accumulate(sums.begin(), sums.end(), 0.0); }

  Logits logits;
  float largest, scale;
  std::vector<double> sums;
};

// The first position at which the running weight passes `target`, or through rounding the last that
// has any. The weights before it are taken from `target`.
template <class Weight>
size_t passing(size_t count, double& target, const Weight& weight_at) {
  size_t last = 0;
  double before = 0, passed = 0;
  for (size_t i = 0; i < count && passed <= target; ++i) {
    const double weight = weight_at(i);
    if (weight == 0) continue;
    last = i;
    before = passed;
    passed += weight;
  }
  target -= before;
  return last;
}

}  // namespace

int32_t likeliest(Logits logits) {
  int32_t best = -1;
  float largest = kNever;
  bool is_finite = true;
  visit_above(logits, largest, [&](int32_t id) {
    best = id;
    largest = logits[id];
    is_finite &= std::isfinite(largest);
  });
  return is_finite ? best : -1;
}

int32_t expect_likeliest(Logits logits) {
  if (const int32_t best = likeliest(logits); best >= 0) return best;
  const auto odd = std::ranges::find_if(logits, [](float logit) { return !(logit < -kNever); });
  if (odd == logits.end()) fail("cannot choose a token: every logit is -inf");
  fail("cannot choose a token: the logit of {} is {}", odd - logits.begin(), *odd);
}

std::vector<int32_t> likeliest_few(Logits logits, int64_t count) {
  std::vector<int32_t> heap;  // The least likely is on top.
  if (count == 0) return heap;
  const auto likelier = [&](int32_t a, int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  };
  float floor = kNever;
  visit_above(logits, floor, [&](int32_t id) {
    if (std::ssize(heap) == count) {
      std::ranges::pop_heap(heap, likelier);
      heap.pop_back();
    }
    heap.push_back(id);
    std::ranges::push_heap(heap, likelier);
    if (std::ssize(heap) == count) floor = logits[heap.front()];
  });
  std::ranges::sort_heap(heap, likelier);
  return heap;
}

std::vector<int32_t> tokens_from(Logits logits, float floor) {
  std::vector<int32_t> ids;
  visit_above(logits, std::nextafter(floor, kNever), [&](int32_t id) { ids.push_back(id); });
  return ids;
}

double total_weight(Logits logits, float largest, double temperature) {
  return Weights(logits, largest, temperature).total();
}

int32_t token_at_share(Logits logits, float largest, double temperature, double share) {
  const Weights weights(logits, largest, temperature);
  double target = share * weights.total();
  const size_t first =
      kSummed * passing(weights.sums.size(), target, [&](size_t i) { return weights.sums[i]; });
  return static_cast<int32_t>(
      first + passing(kSummed, target, [&](size_t i) { return weights.at(first + i)[0]; }));
}

void apply_mask(std::span<float> logits, std::span<const uint8_t> mask) {
  const auto bits_from = [&](size_t id) -> uint32_t { return mask[id / 8] >> id % 8; };
  size_t id = 0;
  for (; id + kLanes <= logits.size(); id += kLanes) {
    const Floats added = (Bits{1, 2, 4, 8} & bits_from(id)) == 0 ? Floats{} + kNever : Floats{};
    const Floats masked = lanes_at(logits, id) + added;
    std::memcpy(&logits[id], &masked, sizeof masked);
  }
  for (; id < logits.size(); ++id) logits[id] += (bits_from(id) & 1) == 0 ? kNever : 0;
}

}  // namespace rabbet::language
