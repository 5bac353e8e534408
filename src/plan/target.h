// All that the planner knows of a backend.
#pragma once

#include <limits>

#include "plan/sketch.h"

namespace rabbet {

// What a kernel needs of a value's strides. Each level includes those before it, and axes of extent
// 1 never matter.
enum class Layout : uint8_t {
  dense,
  pitched,  // The last axis has stride 1, and all the others together act as one.
  rows,     // The last axis has stride 1.
  any,
};

// Output row y (axis 1) reads the anchor's first operand at rows
// [y * stride - before, y * stride - before + reach), and other operands at row y or broadcast.
struct RowUse {
  int64_t stride = 1, before = 0, reach = 1;
  // A band must start at a multiple of this, and end at one or at the last row.
  int64_t granule = 1;
};

struct Cost {
  double seconds = 0;         // A model's estimate, for one thread.
  int64_t scratch_bytes = 0;  // For each thread.
  int64_t weight_bytes = 0;
  int64_t most_threads = std::numeric_limits<int64_t>::max();
};

// The memory that is close to one thread, and the price of each byte that does not stay in it.
struct Cache {
  int64_t bytes = 0;
  double seconds_per_byte = 0;
};

// `supports` and `layout` are asked of a graph whose extents may vary, so they should read those
// through `Graph::dim` and `Graph::size`: `Graph::shape` would pin them.
class Target {
 public:
  virtual ~Target() = default;

  // Asked of a bare anchor, and again to learn whether a prologue or an epilogue may join it.
  virtual bool supports(const Graph& graph, const Stage& stage) const = 0;
  // For a value that the stage reads or writes in memory.
  virtual Layout layout(const Graph& graph, const Stage& stage, ValueId value) const = 0;
  // Empty if the stage cannot run band by band.
  virtual std::optional<RowUse> row_use(const Graph&, const Stage&) const { return {}; }
  // When run `rows` output rows at a time; 0 means whole.
  virtual Cost cost(const Graph&, const Stage&, int64_t /*rows*/) const { return {}; }
  // The weights and all threads' scratch that the plan would really take, without making them.
  // Empty if only compiling can tell.
  virtual std::optional<int64_t> measure(const Plan&) const { return {}; }
  virtual Cache cache() const { return {}; }
  virtual int threads() const { return 1; }
  // How many threads the stage has work for; 0 if it is not to run beside another.
  virtual int64_t busy_threads(const Graph&, const Stage&) const { return 0; }
};

}  // namespace rabbet
