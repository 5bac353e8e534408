#include <algorithm>
#include <cmath>
#include <limits>

#include "base/watch.h"
#include "ir/plain/plain.h"

namespace rabbet::plain {
namespace {

// Floats are summed as doubles, and integers as uint64, which wraps.
template <class T>
T widened(Scalar value) {
  if constexpr (std::is_floating_point_v<T>) return value.real;
  return static_cast<T>(value.whole);
}

Scalar narrowed(double value) { return {.real = value}; }
Scalar narrowed(uint64_t value) { return {.whole = static_cast<int64_t>(value)}; }

// Operand i, less its zero point if it has one.
template <class T>
std::vector<T> factors(TensorSpan in, size_t i) {
  std::vector<T> values(in[i].size());
  Pace pace;
  for (int64_t e = 0; e < in[i].size(); ++e) {
    pace();
    values[e] = widened<T>(element(in[i], e));
  }
  if (in.size() == 4) {
    const Dims strides = broadcast_strides(in[i + 2].shape());
    Dims index(strides.size());
    for (T& value : values) {
      pace();
      value -= widened<T>(element(in[i + 2], dot(index, strides)));
      advance(index, in[i].shape());
    }
  }
  return values;
}

// sums[0..n) += a * b[0..n)
template <class T>
void add_multiple(T* __restrict sums, T a, const T* __restrict b, int64_t n) {
  int64_t j = 0;
  for (; j + 4 <= n; j += 4) {
    sums[j] += a * b[j];
    sums[j + 1] += a * b[j + 1];
    sums[j + 2] += a * b[j + 2];
    sums[j + 3] += a * b[j + 3];
  }
  for (; j < n; ++j) sums[j] += a * b[j];
}

template <class T>
void write(const Tensor& y, int64_t first, const std::vector<T>& sums) {
  for (const T sum : sums) set_element(y, first++, narrowed(sum));
}

template <class T>
void multiply(TensorSpan in, const Tensor& y) {
  const std::vector<T> a = factors<T>(in, 0);
  const std::vector<T> b = factors<T>(in, 1);
  const int64_t depth = in[0].shape().back();
  const int64_t columns = y.shape().back();
  const Dims a_strides = broadcast_strides(in[0].shape());
  Dims b_strides = broadcast_strides(in[1].shape());
  Dims row(y.shape().size() - 1);
  b_strides[row.size() - 1] = 0;
  for (int64_t first = 0; first < y.size(); first += columns, advance(row, y.shape())) {
    check_watch();
    std::vector<T> sums(columns);
    const T* left = a.data() + dot(row, a_strides);
    const T* right = b.data() + dot(row, b_strides);
    for (int64_t k = 0; k < depth; ++k)
      add_multiple(sums.data(), left[k], right + k * columns, columns);
    write(y, first, sums);
  }
}

// Calls visit(tap, position of the input pixel's first channel) for the taps of one output pixel.
// Outside the input, the position is -1.
template <class Visit>
void for_taps(const Window& w, bool transposed, const Dims& pixel, const Shape& input,
              Visit visit) {
  check_watch();
  Dims tap(w.size.size());
  int64_t number = 0;
  Pace pace;
  do {
    pace(input.back());
    int64_t at = pixel[0];
    bool inside = true;
    for (size_t i = 0; i < tap.size() && inside; ++i) {
      const int64_t shift = tap[i] * w.dilations[i] - w.before[i];
      int64_t p = transposed ? pixel[i + 1] - shift : pixel[i + 1] * w.strides[i] + shift;
      if (transposed) p = p % w.strides[i] == 0 ? p / w.strides[i] : -1;
      inside = p >= 0 && p < input[i + 1];
      at = at * input[i + 1] + (inside ? p : 0);
    }
    visit(number, inside ? at * input.back() : -1);
    ++number;
  } while (advance(tap, w.size));
}

template <class T>
void convolve(const Window& window, int64_t groups, bool transposed, TensorSpan in,
              const Tensor& y) {
  const std::vector<T> x = factors<T>(in, 0);
  const std::vector<T> w = factors<T>(in, 1);
  const int64_t filters = y.shape().back();
  const int64_t each = filters / groups;
  const int64_t channels = in[1].shape().back();
  const int64_t depth = in[1].size() / filters;
  std::vector<T> by_filter(w.size());  // [tap, channel, filter]
  copy_strided(by_filter.data(), {1, filters}, w.data(), {depth, 1}, {filters, depth}, sizeof(T));
  Dims pixel(y.shape().size() - 1);
  for (int64_t first = 0; first < y.size(); first += filters, advance(pixel, y.shape())) {
    std::vector<T> sums(filters);
    for_taps(window, transposed, pixel, in[0].shape(), [&](int64_t tap, int64_t at) {
      if (at < 0 && transposed) return;
      for (int64_t g = 0; g < groups; ++g) {
        for (int64_t c = 0; c < channels; ++c) {
          add_multiple(&sums[g * each], at < 0 ? 0 : x[at + g * channels + c],
                       &by_filter[(tap * channels + c) * filters + g * each], each);
        }
      }
    });
    write(y, first, sums);
  }
}

void convolve(const Window& window, int64_t groups, bool transposed, TensorSpan in,
              const Tensor& y) {
  (is_float(y.dtype()) ? convolve<double> : convolve<uint64_t>)(window, groups, transposed, in, y);
}

// The taps of one output pixel that lie within the padded input.
int64_t padded_taps(const Window& w, const Dims& pixel, const Shape& input) {
  int64_t taps = 1;
  for (size_t i = 0; i < w.size.size(); ++i) {
    const int64_t room = input[i + 1] + w.before[i] + w.after[i] - pixel[i + 1] * w.strides[i];
    taps *= std::min(w.size[i], ceil_div(room, w.dilations[i]));
  }
  return taps;
}

}  // namespace

void run(const MatMul&, TensorSpan in, TensorSpan out) {
  (is_float(out[0].dtype()) ? multiply<double> : multiply<uint64_t>)(in, out[0]);
}

void run(const Conv& op, TensorSpan in, TensorSpan out) {
  convolve(op.window, op.groups, false, in, out[0]);
}

void run(const ConvTranspose& op, TensorSpan in, TensorSpan out) {
  convolve(op.window, op.groups, true, in, out[0]);
}

void run(const Pool& op, TensorSpan in, TensorSpan out) {
  const Tensor& y = out[0];
  const DType dtype = y.dtype();
  const bool average = op.kind == Pool::Kind::average;
  const Scalar least =
      is_float(dtype) ? Scalar{.real = -std::numeric_limits<double>::infinity()} : lowest(dtype);
  const int64_t channels = y.shape().back();
  Dims pixel(y.shape().size() - 1);
  for (int64_t first = 0; first < y.size(); first += channels, advance(pixel, y.shape())) {
    std::vector<Scalar> totals(channels, average ? scalar(0, dtype) : least);
    int64_t taps = 0;
    for_taps(op.window, false, pixel, in[0].shape(), [&](int64_t, int64_t at) {
      if (at < 0) return;
      ++taps;
      for (Scalar& total : totals)
        total = combine(average ? Opcode::add : Opcode::max, dtype, total, element(in[0], at++));
    });
    if (op.count_padding) taps = padded_taps(op.window, pixel, in[0].shape());
    for (int64_t c = 0; c < channels; ++c) {
      const double sum = is_float(dtype) ? totals[c].real : static_cast<double>(totals[c].whole);
      const double mean = sum / static_cast<double>(std::max<int64_t>(taps, 1));
      set_element(y, first + c,
                  average ? scalar(is_float(dtype) ? mean : std::round(mean), dtype) : totals[c]);
    }
  }
}

}  // namespace rabbet::plain
