#include "ops/nms.h"

#include <algorithm>
#include <cmath>

#include "base/budget.h"
#include "base/watch.h"
#include "ir/evaluate.h"

namespace rabbet {
namespace {

float shared_length(float a1, float a2, float b1, float b2) {
  return std::min(std::max(a1, a2), std::max(b1, b2)) -
         std::max(std::min(a1, a2), std::min(b1, b2));
}

float area(const CornerBox& box) { return std::abs((box.y2 - box.y1) * (box.x2 - box.x1)); }

// Takes corners, scores and the three limits; gives rows of (batch, class, box).
std::vector<Tensor> suppress_on_host(Host&, std::span<const Tensor> in) {
  const Shape& shape = in[1].shape();
  const int64_t size = shape[2];
  Dims rows;
  Charge listed;
  for (int64_t batch = 0; batch < shape[0]; ++batch) {
    const std::span boxes(static_cast<const CornerBox*>(in[0].data()) + batch * size, size);
    for (int64_t kind = 0; kind < shape[1]; ++kind) {
      const std::span scores =
          in[1].as<const float>().subspan((batch * shape[1] + kind) * size, size);
      for (const int64_t box : suppress(boxes, scores, in[2].as<int64_t>()[0], in[3].as<float>()[0],
                                        in[4].as<float>()[0])) {
        rows.insert(rows.end(), {batch, kind, box});
      }
      listed = {};
      listed = charge(std::ssize(rows) * int64_t{sizeof(int64_t)});
    }
  }
  return {from_integers(DType::i64, {std::ssize(rows) / 3, 3}, rows)};
}

}  // namespace

float intersection_over_union(const CornerBox& a, const CornerBox& b) {
  const float height = shared_length(a.y1, a.y2, b.y1, b.y2);
  const float width = shared_length(a.x1, a.x2, b.x1, b.x2);
  if (height <= 0 || width <= 0) return 0;
  return height * width / (area(a) + area(b) - height * width);
}

Dims suppress(std::span<const CornerBox> boxes, std::span<const float> scores, int64_t max_kept,
              float max_overlap, float min_score) {
  check_watch();
  const int64_t size =
      std::ranges::count_if(scores, [&](float score) { return score > min_score; });
  const Charge lists =
      charge((size + std::clamp<int64_t>(max_kept, 0, size)) * int64_t{sizeof size});
  Dims candidates, kept;
  candidates.reserve(size);
  Pace pace;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    pace();
    if (scores[i] > min_score) candidates.push_back(i);
  }
  // A heap, since most candidates are never looked at.
  const auto worse = [&](int64_t a, int64_t b) {
    pace();
    return scores[a] != scores[b] ? scores[a] < scores[b] : a > b;
  };
  std::make_heap(candidates.begin(), candidates.end(), worse);
  for (; !candidates.empty() && std::ssize(kept) < max_kept; candidates.pop_back()) {
    check_watch();
    std::pop_heap(candidates.begin(), candidates.end(), worse);
    const CornerBox& best = boxes[candidates.back()];
    const auto hides = [&](int64_t i) {
      return intersection_over_union(boxes[i], best) > max_overlap;
    };
    if (std::none_of(kept.begin(), kept.end(), hides)) kept.push_back(candidates.back());
  }
  return kept;
}

Value suppress_each_class(Value boxes, Value scores, Value max_kept, Value max_overlap,
                          Value min_score) {
  const std::array operands{boxes, scores, max_kept, max_overlap, min_score};
  return boxes.builder().call(suppress_on_host, operands)[0];
}

}  // namespace rabbet
