#include "ops/select.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/radix_sort.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "ops/host_code.h"
#include "ops/strings.h"

namespace rabbet {
namespace {

int64_t key_of(Scalar value, DType dtype) {
  if (is_float(dtype)) return sort_key(value.real);
  return dtype == DType::u64 ? sort_key(static_cast<uint64_t>(value.whole)) : value.whole;
}

constexpr int64_t kWordFlags = sizeof(uint64_t);
constexpr uint64_t kLowBits = 0x0101010101010101;

// The flags from `first` on, each as the low bit of its byte.
[[gnu::always_inline]] inline uint64_t flag_word(std::span<const uint8_t> flags, int64_t first) {
  constexpr uint64_t kSevenBits = 0x7f * kLowBits;
  uint64_t word = 0;
  if (first + kWordFlags <= std::ssize(flags)) {
    std::memcpy(&word, &flags[first], sizeof word);
  } else {
    std::memcpy(&word, &flags[first], flags.size() - first);
  }
  return (((word & kSevenBits) + kSevenBits) | word) >> 7 & kLowBits;
}

// In row-major order.
template <class T>
Tensor true_positions(Host& host, const Tensor& flags, DType dtype) {
  const std::span set = flags.as<const uint8_t>();
  Pace pace;
  int64_t found = 0;
  for (int64_t first = 0; first < std::ssize(set); first += kWordFlags) {
    pace(kWordFlags);
    found += static_cast<int64_t>(flag_word(set, first) * kLowBits >> 56);  // The sum of its bytes.
  }
  Tensor result = tensor_on(host, dtype, {found});
  T *next = static_cast<T*>(result.data()), *const end = next + found;
  for (int64_t first = 0; next != end; first += kWordFlags) {
    pace(kWordFlags);
    for (uint64_t word = flag_word(set, first); word != 0; word &= word - 1)
      *next++ = static_cast<T>(first + std::countr_zero(word) / 8);
  }
  return result;
}

// Sorts one column at a time, among the rows that are equal so far. `order` gets their positions,
// and `is_new` says which differ from the one before.
void sort_rows(const Tensor& rows, std::span<Keyed> order, Keyed* spare, std::span<bool> is_new) {
  const int64_t height = std::ssize(order), width = count(rows.shape(), 1, rows.shape().size());
  const DType dtype = rows.dtype();
  const auto size = static_cast<int64_t>(size_of(dtype));
  const auto* const elements = static_cast<const std::byte*>(rows.data());
  Pace pace;
  for (int64_t i = 0; i < height; ++i, pace()) {
    order[i].position = i;
    is_new[i] = i == 0;
  }
  for (int64_t column = 0; column < width; ++column) {
    for (int64_t first = 0, end = 1; first < height; first = end++) {
      while (end < height && !is_new[end]) ++end;
      pace();
      if (end - first == 1) continue;
      const std::span equals = order.subspan(first, end - first);
      for (Keyed& row : equals) {
        pace();
        row.key = key_of(load(dtype, elements + (row.position * width + column) * size), dtype);
      }
      sort_by_key(equals, spare);
      for (int64_t i = first + 1; i < end; ++i) is_new[i] = order[i].key != order[i - 1].key;
    }
  }
}

// Gives the firsts, the counts and the inverse. A row is all the axes after the first.
std::vector<Tensor> distinct_rows(Host& host, const Tensor& rows, bool sorted) {
  const int64_t height = rows.shape()[0];
  const Tensor lists = tensor_on(host, DType::i64, {2, height, sizeof(Keyed) / sizeof(int64_t)});
  const Tensor flags(DType::boolean, {height});
  const std::span order(static_cast<Keyed*>(lists.data()), height);
  const std::span is_new(static_cast<bool*>(flags.data()), height);
  sort_rows(rows, order, order.data() + height, is_new);

  // Each row first learns where its equal first stands, and from that row its number.
  const Tensor all_inverse = tensor_on(host, DType::i64, {height});
  const std::span inverse = all_inverse.as<int64_t>();
  int64_t size = 0;
  Pace pace;
  for (int64_t i = 0, first = 0; i < height; ++i, pace()) {
    if (is_new[i]) first = order[i].position;
    inverse[order[i].position] = first;
    size += is_new[i];
  }
  const Tensor firsts = tensor_on(host, DType::i64, {size}),
               counts = tensor_on(host, DType::i64, {size});
  for (int64_t i = 0, next = 0; i < height; ++i) {
    pace();
    const int64_t row = sorted ? order[i].position : i;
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
  const bool wide = x.rank() < 2 || x.size() > INT32_MAX;
  const auto find = [wide](Host& host, std::span<const Tensor> in) {
    return std::vector{wide ? true_positions<int64_t>(host, in[0], DType::i64)
                            : true_positions<int32_t>(host, in[0], DType::i32)};
  };
  Value rest = x.builder().call(find, {&flags, 1})[0];
  const int64_t along = row_for_each ? 1 : 0;
  if (x.rank() == 0) return slice(unsqueeze(rest, along), along, 0, 0);
  std::vector<Value> coordinates(x.rank());
  for (int64_t axis = x.rank() - 1; axis > 0; --axis) {
    const Value line = rest / x.dim(axis);
    coordinates[axis] = cast(rest - line * x.dim(axis), DType::i64);
    rest = line;
  }
  coordinates[0] = cast(rest, DType::i64);
  return stack(coordinates, along);
}

DistinctSlices distinct(Value x, int64_t axis, bool sorted) {
  const Value rows = move_axis(x.dtype() == kInterned && sorted ? text_ranks(x) : x, axis, 0);
  const auto find = [sorted](Host& host, std::span<const Tensor> in) {
    return distinct_rows(host, in[0], sorted);
  };
  const std::vector<Value> found = x.builder().call(find, {&rows, 1});
  const Value firsts = found[0], counts = found[1], inverse = found[2];
  return {gather(x, firsts, axis), firsts, counts, inverse};
}

}  // namespace rabbet
