#include <cstring>
#include <optional>

#include "base/watch.h"
#include "ir/plain/plain.h"
#include "ir/scatter.h"

namespace rabbet::plain {
namespace {

std::byte* address(const Tensor& tensor, int64_t index) {
  return static_cast<std::byte*>(tensor.data()) +
         index * static_cast<int64_t>(size_of(tensor.dtype()));
}

// Writes `part` into `whole`, from element `offset` on.
void place(const Tensor& part, const Tensor& whole, int64_t offset) {
  copy_strided(address(whole, offset), dense_strides(whole.shape()), part.data(),
               dense_strides(part.shape()), part.shape(), size_of(part.dtype()));
}

// Rows of `y` along `axis` are the rows `indices` of `x`.
void take(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& y) {
  const Around around(x.shape(), axis);
  const Dims rows = to_integers(indices);
  int64_t next = 0;
  Pace pace;
  for (int64_t o = 0; o < around.outer; ++o) {
    for (const int64_t row : rows) {
      pace(around.inner);
      std::memcpy(address(y, next), address(x, around.at(o, checked_index(row, around.extent), 0)),
                  around.inner * size_of(x.dtype()));
      next += around.inner;
    }
  }
}

void interpolate(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& weights,
                 const Tensor& y) {
  const Around from(x.shape(), axis);
  const Around to(y.shape(), axis);
  const int64_t taps = indices.shape()[1];
  Pace pace;
  for (int64_t o = 0; o < to.outer; ++o) {
    for (int64_t e = 0; e < to.extent; ++e) {
      for (int64_t i = 0; i < to.inner; ++i) {
        pace(taps);
        double sum = 0;
        for (int64_t t = e * taps; t < (e + 1) * taps; ++t) {
          sum += weights.as<float>()[t] * element(x, from.at(o, indices.as<int32_t>()[t], i)).real;
        }
        set_element(y, to.at(o, e, i), {.real = sum});
      }
    }
  }
}

}  // namespace

void run(const Resize& op, TensorSpan in, TensorSpan out) {
  Tensor x = in[0];
  for (size_t i = 0; i < op.axes.size(); ++i) {
    const Tensor& indices = in[1 + 2 * i];
    Shape shape = x.shape();
    shape[op.axes[i]] = indices.shape()[0];
    const Tensor y = i + 1 == op.axes.size() ? out[0] : Tensor(x.dtype(), shape);
    if (indices.shape()[1] == 1) {
      take(x, op.axes[i], indices, y);
    } else {
      interpolate(x, op.axes[i], indices, in[2 + 2 * i], y);
    }
    x = y;
  }
}

void run(const View& op, TensorSpan in, TensorSpan out) {
  const Dims strides = dense_strides(in[0].shape());
  copy_strided(out[0].data(), dense_strides(op.shape), address(in[0], op.offset(strides)),
               op.strides(strides), op.shape, size_of(out[0].dtype()));
}

void run(const Concat& op, TensorSpan in, TensorSpan out) {
  const Around around(out[0].shape(), op.axis);
  int64_t start = 0;
  for (const Tensor& part : in) {
    place(part, out[0], start * around.inner);
    start += part.shape()[op.axis];
  }
}

void run(const Pad& op, TensorSpan in, TensorSpan out) {
  const Tensor fill(out[0].dtype(), {});
  set_element(fill, 0, op.fill);
  copy_strided(out[0].data(), {1}, fill.data(), {0}, {out[0].size()}, size_of(fill.dtype()));
  place(in[0], out[0], dot(op.before, dense_strides(out[0].shape())));
}

void run(const Gather& op, TensorSpan in, TensorSpan out) { take(in[0], op.axis, in[1], out[0]); }

void run(const Scatter& op, TensorSpan in, TensorSpan out) {
  const std::optional<Opcode> opcode = combining_opcode(op.kind);
  const Tensor& y = out[0];
  const Around around(y.shape(), 0);
  place(in[0], y, 0);
  int64_t next = 0;
  Pace pace;
  for (const int64_t row : to_integers(in[1])) {
    const int64_t first = checked_index(row, around.extent) * around.inner;
    for (int64_t at = first; at < first + around.inner; ++at) {
      pace();
      Scalar value = element(in[2], next++);
      if (opcode) value = combine(*opcode, y.dtype(), element(y, at), value);
      set_element(y, at, convert(value, y.dtype(), y.dtype()));
    }
  }
}

}  // namespace rabbet::plain
