// The tables that a Trees primitive reads, and its decomposition.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// A row of `nodes`. A row of keys goes on to `next` if its key in `column` lies in
// [low, low + span], as unsigned numbers that wrap, and otherwise to next + 1. Both come later in
// the same tree. A leaf's span takes every key, its `next` is itself, and `low` is its row of
// `leaves`.
struct TreeNode {
  static constexpr int64_t kFields = 4;
  static constexpr uint32_t kLeaf = UINT32_MAX;

  uint32_t low, span;
  int32_t column, next;
};

// A row of `trees`. Its nodes end where the next tree's begin.
struct TreeHead {
  static constexpr int64_t kFields = 2;

  int32_t root;
  int32_t first_target;  // The one that the first column of its leaves goes to.
};

// For `decompose`.
Value descend_by_levels(const Trees& op, std::span<const Value> operands);

}  // namespace rabbet
