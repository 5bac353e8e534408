// Trained weights differ in size from filter to filter, and among inputs and taps. Read with the
// wrong block they are mixed, and much of that difference is gone.
#include "formats/onnx/ops/filter_blocks.h"

#include <cmath>

#include "ir/slices.h"

namespace rabbet::onnx {
namespace {

constexpr int64_t kWidestBlock = 16, kSampledFilters = 64;
// A layer votes if one block explains so much more, and so many times as much. In trained networks
// the wrong one leads by under 30, and the right one by hundreds.
constexpr double kLeastLead = 50, kLeastRatio = 1.25;
constexpr int kDecisiveVotes = 3;

// Of the magnitudes of weights. Zeros are left out: those of an identity favour the wrong block.
struct Magnitudes {
  void add(float weight) {
    sum += std::abs(weight);
    count += weight != 0;
  }
  double mean() const { return sum / count; }

  double sum = 0, count = 0;
};

// The sum of s ln(s / s') over filters, inputs and taps, where s is the sum of their magnitudes and
// s' what it would be if all were alike; in units of the mean magnitude.
double explained(const Tensor& filters, int64_t block) {
  const Shape& shape = filters.shape();
  const int64_t taps = shape[2] * shape[3], depth = shape[1] >= block ? block : 1;
  std::vector<Magnitudes> groups(shape[0] + shape[1] + taps);
  Magnitudes all;
  const float* next = filters.as<const float>().data();
  for (int64_t first = 0; first < shape[0]; first += block) {
    for (int64_t row = 0; row < shape[1] * taps; ++row) {
      const int64_t input = row / (taps * depth) * depth + row % depth, tap = row / depth % taps;
      for (int64_t filter = first; filter < first + block; ++filter, ++next) {
        for (const int64_t group : {filter, shape[0] + input, shape[0] + shape[1] + tap})
          groups[group].add(*next);
        all.add(*next);
      }
    }
  }
  double total = 0;
  for (const Magnitudes& group : groups) {
    if (group.count > 0) total += group.sum / all.mean() * std::log(group.mean() / all.mean());
  }
  return total;
}

// The first filters of a blocked convolution, if their shape allows any block.
Tensor sampled_filters(const Body& body, const SourceNode& node) {
  if (node.type != "com.microsoft.nchwc.Conv" || node.inputs.size() < 2 ||
      node.inputs[1] == kNoSlot)
    return {};
  const Constant& filters = body.constants[node.inputs[1]];
  if (!filters) return {};
  const auto& [dtype, shape] = filters.type();
  if (dtype != DType::f32 || shape.size() != 4 || count(shape) == 0 ||
      shape[0] % kWidestBlock != 0 ||
      (shape[1] >= kWidestBlock / 2 && shape[1] % kWidestBlock != 0))
    return {};
  return Slicer(filters, Dims{0}).slice(0, std::min(shape[0], kSampledFilters)).load();
}

}  // namespace

bool has_other_block(const Body& body, int64_t block) {
  const int64_t other = block == kWidestBlock ? kWidestBlock / 2 : kWidestBlock;
  const auto leads = [](double a, double b) { return a > b + kLeastLead && a > b * kLeastRatio; };
  int votes = 0;
  for (const SourceNode& node : body.nodes) {
    const Tensor filters = sampled_filters(body, node);
    if (!filters) continue;
    const double with_other = explained(filters, other), with_block = explained(filters, block);
    votes += int{leads(with_other, with_block)} - int{leads(with_block, with_other)};
    if (std::abs(votes) == kDecisiveVotes) break;
  }
  return votes > 0;
}

}  // namespace rabbet::onnx
