#include "base/shape.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/allowance.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/watch.h"

namespace rabbet {
namespace {

// Far beyond any memory, and small enough that byte sizes and their sums cannot overflow.
constexpr int64_t kMostElements = int64_t{1} << 48;

template <size_t kSize>
void copy_run(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step, int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    std::memcpy(to + i * to_step * int64_t{kSize}, from + i * from_step * int64_t{kSize}, kSize);
  }
}

}  // namespace

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("the size {} + {} overflows", a, b);
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("the size {} x {} overflows", a, b);
  return product;
}

int64_t count(std::span<const int64_t> shape) {
  int64_t product = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) fail("the shape {} has a negative extent", text(shape));
    empty |= extent == 0;
    if (__builtin_mul_overflow(product, std::max<int64_t>(extent, 1), &product) ||
        product > kMostElements) {
      refuse_size(shape);
    }
  }
  return empty ? 0 : product;
}

Dims dense_strides(const Dims& shape) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    strides[i] = stride;
    stride *= shape[i];
  }
  return strides;
}

Dims broadcast_strides(const Dims& shape, Dims strides) {
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) strides[i] = 0;
  }
  return strides;
}

bool is_dense(const Dims& shape, const Dims& strides) {
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] != 1 && strides[i] != stride) return false;
    stride *= shape[i];
  }
  return true;
}

int64_t normal_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Dims axes_between(int64_t first, int64_t last) {
  Dims result(std::max<int64_t>(last - first, 0));
  std::iota(result.begin(), result.end(), first);
  return result;
}

Dims permuted(const Dims& dims, const Dims& order) {
  Dims result(order.size());
  for (size_t i = 0; i < order.size(); ++i) result[i] = dims[order[i]];
  return result;
}

Dims inverse(const Dims& order) {
  Dims result(order.size());
  for (size_t i = 0; i < order.size(); ++i) result[order[i]] = static_cast<int64_t>(i);
  return result;
}

std::string text(std::span<const int64_t> dims) {
  std::string result = "[";
  constexpr size_t kMostShown = 256;  // A model may give a list of any length.
  for (const int64_t dim : dims.first(std::min(dims.size(), kMostShown))) {
    result += (result.size() > 1 ? "," : "") + std::to_string(dim);
  }
  return result + (dims.size() > kMostShown ? ",...]" : "]");
}

bool advance(Dims& index, const Dims& shape) {
  for (size_t i = index.size(); i-- > 0;) {
    if (++index[i] < shape[i]) return true;
    index[i] = 0;
  }
  return false;
}

void copy_strided(void* to, const Dims& to_strides, const void* from, const Dims& from_strides,
                  const Dims& shape, size_t element_size) {
  if (count(shape) == 0) return;
  // The innermost axes that act as one on both sides make a run.
  size_t outer = shape.size();
  int64_t run = 1;
  int64_t to_step = 1;
  int64_t from_step = 1;
  for (; outer > 0; --outer) {
    const size_t i = outer - 1;
    if (shape[i] == 1) continue;
    if (run == 1) {
      to_step = to_strides[i];
      from_step = from_strides[i];
    }
    if (to_strides[i] != to_step * run || from_strides[i] != from_step * run) break;
    run *= shape[i];
  }
  const auto copy = element_size == 8   ? copy_run<8>
                    : element_size == 4 ? copy_run<4>
                    : element_size == 2 ? copy_run<2>
                                        : copy_run<1>;
  constexpr int64_t kLongestRun = 1 << 20;  // A copy can be cancelled after so many elements.
  Pace pace;
  Dims index(outer);
  const auto offset = [&](const Dims& strides) {
    return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0}) *
           static_cast<int64_t>(element_size);
  };
  do {
    std::byte* target = static_cast<std::byte*>(to) + offset(to_strides);
    const std::byte* source = static_cast<const std::byte*>(from) + offset(from_strides);
    if (to_step == 1 && from_step == 1) {
      copy_bytes(target, source, run * element_size);
      pace(run);
      continue;
    }
    const auto size = static_cast<int64_t>(element_size);
    for (int64_t done = 0; done < run; done += kLongestRun) {
      const int64_t some = std::min(kLongestRun, run - done);
      copy(target + done * to_step * size, to_step, source + done * from_step * size, from_step,
           some);
      pace(some);
    }
  } while (advance(index, shape));
}

uint64_t mix(uint64_t hash, std::span<const int64_t> values) {
  hash = mix(hash, values.size());
  for (const int64_t value : values) hash = mix(hash, static_cast<uint64_t>(value));
  return hash;
}

}  // namespace rabbet
