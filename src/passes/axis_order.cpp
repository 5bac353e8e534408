#include "passes/axis_order.h"

#include <algorithm>

namespace rabbet {
namespace {

constexpr int64_t kUnplaced = -1;

// Sorts axes by their places. One with no place goes before the next that has one, so that [N,C,W]
// and [N,C,1,W] are channels-last together; but leading ones stay first.
Dims order_by(Dims places) {
  auto placed = [](int64_t place) { return place != kUnplaced; };
  const auto first = std::find_if(places.begin(), places.end(), placed);
  const auto last = std::find_if(places.rbegin(), places.rend(), placed);
  int64_t next = last == places.rend() ? kUnplaced : *last;
  for (auto place = places.end(); place != first;) {
    if (placed(*--place)) next = *place;
    *place = next;
  }
  Dims order = iota(std::ssize(places));
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return std::pair(places[a], a) < std::pair(places[b], b);
  });
  return order;
}

}  // namespace

bool same_layout(const Extents& shape, const Dims& a, const Dims& b) {
  auto next = b.begin();
  for (int64_t axis : a) {
    if (shape[axis] == 1) continue;
    while (shape[*next] == 1) ++next;
    if (*next++ != axis) return false;
  }
  return true;
}

Dims order_after(const View& view, const Dims& order) {
  const Dims position = inverse(order);
  Dims places = view.axes;
  for (int64_t& place : places) place = place < 0 ? kUnplaced : position[place];
  return order_by(std::move(places));
}

// The shapes are cut into the shortest runs of axes with equal products. Each run lies where its
// longest axis did, but the one with the innermost axis stays innermost if that fills a vector.
ReshapeOrders orders_across(const Extents& from, const Dims& order, const Extents& to) {
  const Dims position = inverse(order);
  const auto innermost =
      std::find_if(order.rbegin(), order.rend(), [&](int64_t axis) { return from[axis] != 1; });
  auto weight = [&](size_t axis) {
    const int64_t extent = from[axis].typical();
    return std::pair(static_cast<int64_t>(axis) == *innermost && extent >= kVectorFloats, extent);
  };
  Dims from_places(from.size(), kUnplaced), to_places(to.size(), kUnplaced);
  for (size_t i = 0, j = 0; i < from.size();) {
    if (from[i] == 1) {
      ++i;
      continue;
    }
    const size_t first_i = i, first_j = j;
    size_t leader = i;
    for (Extent left = from[i++], right = 1; !always_equal(left, right);) {
      if (j < to.size() && (i == from.size() || always_divides(right, left))) {
        right *= to[j++];
      } else if (i < from.size()) {
        if (weight(i) > weight(leader)) leader = i;
        left *= from[i++];
      } else {
        break;
      }
    }
    for (size_t k = first_i; k < i; ++k) from_places[k] = position[leader];
    for (size_t k = first_j; k < j; ++k) to_places[k] = to[k] == 1 ? kUnplaced : position[leader];
  }
  return {order_by(std::move(from_places)), order_by(std::move(to_places))};
}

std::optional<Extents> broadcast_across(const Extents& operand, const Extents& from,
                                        const Extents& to) {
  Extents result(to.size(), 1);
  if (count(operand) == 1) return result;
  size_t i = 0;
  Extent run = 1;  // What is left of the current run of axes that all vary, or all broadcast.
  bool varies = false;
  for (size_t j = 0; j < to.size(); ++j) {
    if (to[j] == 1) continue;
    for (; i < from.size(); ++i) {
      if (from[i] == 1) continue;
      if (run == 1) varies = operand[i] != 1;
      if (varies != (operand[i] != 1)) break;
      run *= from[i];
    }
    if (!always_divides(to[j], run)) return {};
    run = run / to[j];
    if (varies) result[j] = to[j];
  }
  return result;
}

}  // namespace rabbet
