// Addresses of values in a run.
#pragma once

#include <cstring>

#include "ir/host.h"

namespace rabbet::cpu {

// One thread in one run: where the values and its own scratch lie.
struct Worker {
  std::byte* const* bases;  // Indexed by Operand::base.
  std::byte* band;
  std::byte* scratch;  // Aligned, this thread's own, and holding anything.
  Host* host;
  std::byte* shared = nullptr;  // Aligned scratch that all tasks of the step have in common.

  // For a callee whose scratch comes after `bytes` of ours.
  Worker after(int64_t bytes) const { return {bases, band, scratch + bytes, host, shared}; }
};

struct Operand {
  // Each new shape makes or refits every kernel, which is quick only if these need no allocation.
  using Axes = SmallVector<int64_t, 5>;

  // The inputs follow these, then the outputs. A constant's offset is its address.
  static constexpr int kBand = -1, kConstant = 0, kArena = 1, kFirstInput = 2;

  Operand() = default;
  // Without strides it is dense.
  Operand(const Type& type, std::span<const int64_t> strides, int base, int64_t offset);
  // Out of line, since kernels make many.
  Operand(const Operand& other);
  Operand& operator=(const Operand& other);
  ~Operand();

  DType dtype = DType::f32;
  Axes shape;
  Axes strides;  // In elements; 0 along an axis of extent 1, so that it broadcasts.
  int base = kConstant;
  int64_t offset = 0;  // In bytes.
  int64_t ring = 0;    // As Place::ring.

  template <class T = std::byte>
  T* data(const Worker& worker) const {
    return reinterpret_cast<T*>(address(worker, base, offset));
  }
  static std::byte* address(const Worker& worker, int base, int64_t offset) {
    const std::byte* root = base == kBand ? worker.band : worker.bases[base];
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<std::byte*>(reinterpret_cast<intptr_t>(root) + offset);
  }
  // Row y (axis 1) of an image (axis 0).
  template <class T>
  T* row(const Worker& worker, int64_t image, int64_t y) const {
    return data<T>(worker) +
           (ring > 0 ? y % ring * strides[1] : image * strides[0] + y * strides[1]);
  }
  // Every `step`th element of an axis from `start` on. An axis that broadcasts stays as it is.
  Operand sliced(size_t axis, int64_t start, int64_t extent, int64_t step = 1) const;
};

using rabbet::count;
inline int64_t count(const Operand::Axes& shape) { return count(std::span(shape)); }

// An operand broadcast to some shape, seen as a matrix: the last axis by all the others.
class Matrix {
 public:
  Matrix() = default;
  Matrix(const Operand& operand, std::span<const int64_t> shape);

  // Rows that lie `pitch()` bytes apart.
  struct EvenRows {
    std::byte* data;
    int64_t rows;
  };
  EvenRows rows_from(const Worker& worker, int64_t row) const;
  // The addresses of `count` rows.
  void list(const Worker& worker, int64_t row, int64_t count, int64_t column,
            void* addresses) const;

  int64_t pitch() const { return axes_[0].stride; }
  int64_t step() const { return step_; }  // Bytes from one column to the next.

 private:
  struct RowAxis {
    int64_t extent, stride, ring;
  };
  int base_ = Operand::kConstant;
  int64_t offset_ = 0;
  SmallVector<RowAxis, 2> axes_;  // Innermost first, joined where they act as one.
  int64_t step_ = 0;
};

// Writes so many evenly spaced addresses into an array of any pointers, and gives their end.
inline void* list_addresses(void* to, std::byte* address, int64_t count, int64_t step) {
  auto* next = static_cast<std::byte*>(to);
#pragma GCC unroll 4
  for (; count > 0; --count, address += step, next += sizeof address)
    std::memcpy(next, static_cast<void*>(&address), sizeof address);
  return next;
}

}  // namespace rabbet::cpu
