#pragma once

#include "backend/cpu/parts/mapper.h"

namespace rabbet::cpu {

// Takes a kernel's result a range of row-major positions at a time. A dense result is written in
// place; any other, and one with an epilogue, passes through the start of the scratch.
class Sink {
 public:
  // A range holds `capacity()` elements at most: a cacheful, and at least `least`.
  void fit(const Site& site, int64_t least = 1);

  template <class T>
  T* open(const Worker& worker, int64_t first) const {
    return reinterpret_cast<T*>(mapper_ ? worker.scratch : result_.data(worker) + first * size_);
  }
  // The range has been written.
  void close(const Worker& worker, int64_t first, int64_t count) const;

  int64_t capacity() const { return capacity_; }
  int64_t scratch_bytes() const { return block_bytes_ + (mapper_ ? mapper_->scratch_bytes() : 0); }

  // The members of Family that all kernels with a sink have in common.
  static bool takes(const Graph& graph, const Stage& stage);
  static bool takes_result(const Graph& graph, const Stage& stage);  // Whatever the prologue.
  static Layout layout(const Stage& stage, ValueId value, Layout first_operand);
  // For a kernel that needs `more` bytes of scratch for itself.
  static Cost cost(const Graph& graph, const Stage& stage, int64_t least = 1, int64_t more = 0);

 private:
  Operand result_;
  std::optional<Mapper> mapper_;
  int64_t size_ = 0, columns_ = 0, capacity_ = 0, block_bytes_ = 0;
};

// True if the stage is its anchor alone, and no operand is empty.
bool is_bare(const Graph& graph, const Stage& stage);

// Of all its operands that are constants.
int64_t constant_bytes(const Graph& graph, const Stage& stage);

}  // namespace rabbet::cpu
