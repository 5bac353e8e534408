#include "ops/select.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/watch.h"
#include "ir/evaluate.h"

namespace rabbet {
namespace {

// A whole number that sorts as the element does. NaN is the largest, and the two zeros are equal.
int64_t sort_key(Scalar value, DType dtype) {
  if (!is_float(dtype)) return dtype == DType::u64 ? value.whole ^ INT64_MIN : value.whole;
  const int64_t magnitude = std::bit_cast<int64_t>(std::abs(value.real));
  return std::isnan(value.real) ? INT64_MAX : value.real < 0 ? -magnitude : magnitude;
}

Tensor list_of(int64_t size) { return {DType::i64, {size}}; }

constexpr int64_t kWordFlags = sizeof(uint64_t);
constexpr uint64_t kLowBits = 0x0101010101010101;

// The flags from `first` on, each as the low bit of its byte.
uint64_t flag_word(std::span<const uint8_t> flags, int64_t first) {
  constexpr uint64_t kSevenBits = 0x7f * kLowBits;
  uint64_t word = 0;
  if (first + kWordFlags <= std::ssize(flags)) {
    std::memcpy(&word, &flags[first], sizeof word);
  } else {
    std::memcpy(&word, &flags[first], flags.size() - first);
  }
  return (((word & kSevenBits) + kSevenBits) | word) >> 7 & kLowBits;
}

Tensor true_coordinates(const Tensor& flags, bool row_for_each) {
  const std::span set = flags.as<const uint8_t>();
  const Shape& shape = flags.shape();
  const int64_t rank = std::ssize(shape);
  Pace pace;
  int64_t found = 0;
  for (int64_t first = 0; first < std::ssize(set); first += kWordFlags) {
    pace(kWordFlags);
    found += static_cast<int64_t>(flag_word(set, first) * kLowBits >> 56);  // The sum of its bytes.
  }
  const Tensor result(DType::i64, row_for_each ? Shape{found, rank} : Shape{rank, found});
  if (result.size() == 0) return result;

  // The flat positions first stand where the last coordinates will.
  const int64_t axis_step = row_for_each ? 1 : found, point_step = row_for_each ? rank : 1;
  int64_t* const lasts = result.as<int64_t>().data() + (rank - 1) * axis_step;
  int64_t filled = 0;
  for (int64_t first = 0; first < std::ssize(set); first += kWordFlags) {
    pace(kWordFlags);
    for (uint64_t word = flag_word(set, first); word != 0; word &= word - 1)
      lasts[filled++ * point_step] = first + std::countr_zero(word) / 8;
  }
  // Then each axis splits off its coordinate. Neighbours mostly share the rest, which saves
  // dividing.
  for (int64_t axis = rank - 1; axis > 0; --axis) {
    int64_t* const own = result.as<int64_t>().data() + axis * axis_step;
    int64_t* const outer = own - axis_step;
    const int64_t extent = shape[axis];
    for (int64_t i = 0, line = 0, start = 0; i < found * point_step; i += point_step) {
      pace();
      if (own[i] - start >= extent) {
        line = own[i] / extent;
        start = line * extent;
      }
      own[i] -= start;
      outer[i] = line;
    }
  }
  return result;
}

// Gives the firsts, the counts and the inverse. A row is all the axes after the first.
std::vector<Tensor> distinct_rows(const Tensor& rows, bool sorted) {
  const int64_t height = rows.shape()[0], width = count(rows.shape(), 1, rows.shape().size());
  const Tensor all_keys = list_of(rows.size()), all_rows = list_of(height);
  const std::span keys = all_keys.as<int64_t>(), order = all_rows.as<int64_t>();
  Pace pace;
  for (int64_t i = 0; i < rows.size(); ++i) {
    pace();
    keys[i] = sort_key(element(rows, i), rows.dtype());
  }
  const auto compare = [&](int64_t a, int64_t b) {
    pace(width);
    const std::span x = keys.subspan(a * width, width), y = keys.subspan(b * width, width);
    return std::lexicographical_compare_three_way(x.begin(), x.end(), y.begin(), y.end());
  };
  for (int64_t row = 0; row < height; ++row) {
    pace();
    order[row] = row;
  }
  std::ranges::sort(order, [&](int64_t a, int64_t b) {
    const std::strong_ordering sign = compare(a, b);
    return sign != 0 ? sign < 0 : a < b;
  });

  // Each row first learns where its equal first stands, and from that row its number.
  const Tensor all_inverse = list_of(height);
  const std::span inverse = all_inverse.as<int64_t>();
  int64_t size = 0;
  for (int64_t i = 0; i < height; ++i) {
    const bool is_new = i == 0 || compare(order[i - 1], order[i]) != 0;
    inverse[order[i]] = is_new ? order[i] : inverse[order[i - 1]];
    size += is_new;
  }
  const Tensor firsts = list_of(size), counts = list_of(size);
  for (int64_t i = 0, next = 0; i < height; ++i) {
    pace();
    const int64_t row = sorted ? order[i] : i;
    if (inverse[row] == row) {
      firsts.as<int64_t>()[next] = row;
      counts.as<int64_t>()[next] = 0;
      inverse[row] = next++;
    } else {
      inverse[row] = inverse[inverse[row]];
    }
    ++counts.as<int64_t>()[inverse[row]];
  }
  return {firsts, counts, all_inverse};
}

}  // namespace

Value nonzero_coordinates(Value x, bool row_for_each) {
  const Value flags = cast(x, DType::boolean);
  const auto find = [row_for_each](Host&, std::span<const Tensor> in) {
    return std::vector{true_coordinates(in[0], row_for_each)};
  };
  return x.builder().call(find, {&flags, 1})[0];
}

DistinctSlices distinct(Value x, int64_t axis, bool sorted) {
  const Value rows = move_axis(x, axis, 0);
  const auto find = [sorted](Host&, std::span<const Tensor> in) {
    return distinct_rows(in[0], sorted);
  };
  const std::vector<Value> found = x.builder().call(find, {&rows, 1});
  const Value firsts = found[0], counts = found[1], inverse = found[2];
  return {gather(x, firsts, axis), firsts, counts, inverse};
}

}  // namespace rabbet
