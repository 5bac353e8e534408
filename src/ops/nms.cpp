#include "ops/nms.h"

#include <algorithm>
#include <cmath>

#include "base/budget.h"
#include "base/error.h"
#include "base/watch.h"
#include "ops/lanes.h"

namespace rabbet {
namespace {

float shared_length(float a1, float a2, float b1, float b2) {
  return std::min(std::max(a1, a2), std::max(b1, b2)) -
         std::max(std::min(a1, a2), std::min(b1, b2));
}

float area(const CornerBox& box) { return std::abs((box.y2 - box.y1) * (box.x2 - box.x1)); }

// The boxes that were kept, a vector of them at a time.
class KeptBoxes {
 public:
  void add(const CornerBox& box) {
    const int64_t lane = size_++ % kLanes;
    // A group starts as copies of its first box.
    if (lane == 0) return groups_.push_back(spread(box));
    const Group one = spread(box);
    for (size_t field = 0; field < one.size(); ++field) groups_.back()[field][lane] = one[field][0];
  }

  // True if `intersection_over_union` with any of them is above `most`.
  bool hide(const CornerBox& box, float most) const {
    const auto [top, left, bottom, right, size] = spread(box);
    const auto shared = [](FloatLanes low, FloatLanes high, FloatLanes from, FloatLanes to) {
      return (to < high ? to : high) - (low < from ? from : low);
    };
    for (const auto& [tops, lefts, bottoms, rights, sizes] : groups_) {
      const FloatLanes height = shared(tops, bottoms, top, bottom);
      const FloatLanes width = shared(lefts, rights, left, right), both = height * width;
      const MaskLanes apart = (height <= 0) | (width <= 0);
      if (any_lane((apart ? 0 : both / (sizes + size - both)) > most)) return true;
    }
    return false;
  }

 private:
  using Group = std::array<FloatLanes, 5>;

  static Group spread(const CornerBox& box) {
    const auto all = [](float x) { return FloatLanes{x, x, x, x}; };
    return {all(std::min(box.y1, box.y2)), all(std::min(box.x1, box.x2)),
            all(std::max(box.y1, box.y2)), all(std::max(box.x1, box.x2)), all(area(box))};
  }

  std::vector<Group> groups_;
  int64_t size_ = 0;
};

// Calls visit(i) for each score above `least`. Few are, so it passes over many at a time.
void for_each_above(std::span<const float> scores, float least, auto visit) {
  constexpr int64_t kBlock = 4 * kLanes;
  Pace pace;
  for (int64_t first = 0; first < std::ssize(scores); first += kBlock) {
    pace(kBlock);
    const int64_t end = std::min(first + kBlock, std::ssize(scores));
    const auto above = [&](int64_t i) { return load_lanes(&scores[first + i * kLanes]) > least; };
    if (end - first == kBlock && !any_lane(above(0) | above(1) | above(2) | above(3))) continue;
    for (int64_t i = first; i < end; ++i) {
      if (scores[i] > least) visit(i);
    }
  }
}

// Larger for a higher score, and among equals for an earlier box. ~position is its low half.
uint64_t priority(float score, int64_t position) {
  constexpr uint32_t kSign = 1U << 31;
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  return uint64_t{(bits & kSign) != 0 ? ~bits : bits | kSign} << 32 |
         ~static_cast<uint32_t>(position);
}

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
  const Tensor result(DType::i64, {std::ssize(rows) / 3, 3});
  std::ranges::copy(rows, result.as<int64_t>().begin());
  return {result};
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
  if (scores.size() > UINT32_MAX) refuse("{} boxes are too many", scores.size());
  constexpr int64_t kKeptBytes = sizeof(int64_t) + 5 * sizeof(float), kFirstRoom = 256;
  std::vector<uint64_t> candidates;
  Charge listed;
  for_each_above(scores, min_score, [&](int64_t box) {
    if (candidates.size() == candidates.capacity()) {
      const int64_t room =
          std::min(std::ssize(scores), std::max(kFirstRoom, 4 * std::ssize(candidates)));
      Charge more = charge(room * int64_t{sizeof(uint64_t)});
      candidates.reserve(room);
      listed = std::move(more);
    }
    candidates.push_back(priority(scores[box], box));
  });
  const Charge lists =
      charge(std::clamp<int64_t>(max_kept, 0, std::ssize(candidates)) * kKeptBytes);
  // A heap, since most candidates are never looked at.
  Pace pace;
  const auto worse = [&](uint64_t a, uint64_t b) {
    pace();
    return a < b;
  };
  std::make_heap(candidates.begin(), candidates.end(), worse);
  Dims kept;
  KeptBoxes kept_boxes;
  for (; !candidates.empty() && std::ssize(kept) < max_kept; candidates.pop_back()) {
    pace(std::ssize(kept));
    std::pop_heap(candidates.begin(), candidates.end(), worse);
    const uint32_t best = ~static_cast<uint32_t>(candidates.back());
    if (kept_boxes.hide(boxes[best], max_overlap)) continue;
    kept.push_back(best);
    kept_boxes.add(boxes[best]);
  }
  return kept;
}

Value suppress_each_class(Value boxes, Value scores, Value max_kept, Value max_overlap,
                          Value min_score) {
  const std::array operands{boxes, scores, max_kept, max_overlap, min_score};
  return boxes.builder().call(suppress_on_host, operands)[0];
}

}  // namespace rabbet
