#pragma once

#include "backend/cpu/kernel.h"

namespace rabbet::cpu {

// So many indices are read at once.
constexpr int64_t kIndexBatch = 1024;

// Turns a dense tensor of indices into places that are known to exist.
class IndexReader {
 public:
  IndexReader() = default;
  // The places are rows, of which there are at most INT32_MAX.
  IndexReader(const Operand& indices, int64_t extent) : indices_(indices), extent_(extent) {}
  // They are the elements of a dense tensor of that many, as GatherElements names them.
  IndexReader(const Operand& indices, const Shape& data, int64_t axis);

  // Fails for an index that is out of range.
  void read(const Worker& worker, int64_t first, int64_t count, int32_t* places) const;

 private:
  // An axis of the indices, and the elements that a step along it passes.
  struct Axis {
    int64_t extent, step;
  };

  void add_lines(int64_t first, int64_t count, int32_t* places) const;

  Operand indices_;
  int64_t extent_ = 0, stride_ = 1;
  SmallVector<Axis, 4> axes_;  // Innermost first, joined where they act as one. None for rows.
};

}  // namespace rabbet::cpu
