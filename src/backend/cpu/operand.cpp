#include "backend/cpu/operand.h"

#include <algorithm>
#include <cstring>

namespace rabbet::cpu {

Operand::Operand(const Type& type, std::span<const int64_t> strides, int base, int64_t offset)
    : dtype(type.dtype),
      shape(type.shape.begin(), type.shape.end()),
      strides(shape.size()),
      base(base),
      offset(offset) {
  int64_t dense = 1;
  for (size_t axis = shape.size(); axis-- > 0; dense *= std::max<int64_t>(shape[axis], 1)) {
    if (shape[axis] != 1) this->strides[axis] = strides.empty() ? dense : strides[axis];
  }
}

Operand::Operand(const Operand& other) = default;
Operand& Operand::operator=(const Operand& other) = default;
Operand::~Operand() = default;

Operand Operand::sliced(size_t axis, int64_t start, int64_t extent, int64_t step) const {
  Operand part = *this;
  part.offset += start * strides[axis] * static_cast<int64_t>(size_of(dtype));
  part.strides[axis] *= step;
  part.shape[axis] = std::min(extent, shape[axis]);
  return part;
}

Matrix::Matrix(const Operand& operand, std::span<const int64_t> shape)
    : base_(operand.base), offset_(operand.offset) {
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
  EvenRows run{Operand::address(worker, base_, offset_), 0};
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
