#include "backend/cpu/operand.h"

#include <algorithm>
#include <cstring>

namespace rabbet::cpu {

Operand Operand::sliced(size_t axis, int64_t start, int64_t extent, int64_t step) const {
  Operand part = *this;
  part.offset += start * strides[axis] * static_cast<int64_t>(size_of(dtype));
  part.strides[axis] *= step;
  part.shape[axis] = std::min(extent, shape[axis]);
  return part;
}

Matrix::Matrix(const Operand& operand, const Shape& shape)
    : origin_{.base = operand.base, .offset = operand.offset} {
  const auto size = static_cast<int64_t>(size_of(operand.dtype));
  step_ = shape.empty() || shape.back() == 1 ? size : operand.strides.back() * size;
  for (int64_t i = std::ssize(shape) - 2; i >= 0; --i) {
    if (shape[i] == 1) continue;
    const bool rolls = operand.ring > 0;
    const RowAxis axis{shape[i], rolls && i == 0 ? 0 : operand.strides[i] * size,
                       rolls && i == 1 ? operand.ring : 0};
    RowAxis* inner = axes_.empty() ? nullptr : &axes_.back();
    if (inner != nullptr && inner->ring == 0 && axis.stride == inner->stride * inner->extent) {
      *inner = {inner->extent * axis.extent, inner->stride, inner->extent * axis.ring};
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) axes_.push_back({1, 0, 0});
}

Matrix::EvenRows Matrix::rows_from(const Worker& worker, int64_t row) const {
  EvenRows run{origin_.data(worker), 0};
  for (const RowAxis& axis : axes_) {
    int64_t index = row;
    row = index < axis.extent ? 0 : index / axis.extent;
    index -= row * axis.extent;
    int64_t left = axis.extent - index;
    if (axis.ring > 0) {
      index %= axis.ring;
      left = std::min(left, axis.ring - index);
    }
    run.data += index * axis.stride;
    if (run.rows == 0) run.rows = left;
  }
  return run;
}

void Matrix::list(const Worker& worker, int64_t row, int64_t count, int64_t column,
                  void* addresses) const {
  while (count > 0) {
    auto [address, rows] = rows_from(worker, row);
    rows = std::min(rows, count);
    addresses = list_addresses(addresses, address + column * step_, rows, pitch());
    row += rows;
    count -= rows;
  }
}

}  // namespace rabbet::cpu
