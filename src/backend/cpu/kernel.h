// What a CPU kernel is, and what it is built from.
#pragma once

#include "backend/cpu/operand.h"
#include "backend/cpu/slab.h"
#include "backend/weight_cache.h"
#include "base/thread_pool.h"

namespace rabbet::cpu {

// One stage, ready to run. It allocates nothing when it runs, and each element that it writes has
// the same bits however the work is cut.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Tasks may run at once, in any order. One may fail by throwing.
  virtual void run(const Frame& frame, int64_t task) const = 0;
  // Rows [first, end) of one image, for a family with a `row_use`.
  virtual void run_rows(const Frame&, int64_t /*image*/, int64_t /*first*/, int64_t /*end*/) const {
  }

  int64_t tasks = 1;
  int64_t scratch_bytes = 0;
  bool flushes_denormals = true;  // They cost some processors a hundred cycles each.
  bool plain = false;
};

// Bytes derived from constants.
struct Packed : Weight {
  std::shared_ptr<const void> memory;

  template <class T>
  const T* data() const {
    return static_cast<const T*>(memory.get());
  }
};

// The stage that is being compiled.
struct Site {
  const Plan& plan;
  const Graph& graph;
  const Stage& stage;
  int threads;
  WeightCache& cache;
  std::vector<std::shared_ptr<const Weight>>& held;
  ThreadPool& pool;
  Slab* slab;  // Null if the kernel is only measured: weights then get sizes but no contents.

  // A constant comes dense and aligned; where it already is so in its file, it is read in place.
  Operand operand(ValueId id) const;
  Operand operand(const Constant& constant) const;
  // A constant that is read in place whenever it is dense, so perhaps not aligned: a large table.
  Operand table(const Constant& constant) const;

  // `bytes` that `fill` writes, or has written for an equal key. They live as long as the plan.
  // The key must cover the constants' keys and the layout, and should not cover the inputs' shapes.
  const std::byte* packed(uint64_t key, int64_t bytes,
                          const std::function<void(std::byte*)>& fill) const;

  // Into how many tasks, at most `most`, to cut work that takes one thread so long.
  int64_t split(double seconds, int64_t most) const;
};

// The start of piece i when `total` is cut into `pieces` at multiples of `granule`.
inline int64_t cut(int64_t total, int64_t pieces, int64_t i, int64_t granule = 1) {
  return std::min(total, ceil_div(total, granule) * i / pieces * granule);
}

// Kernels for one kind of stage; families.cpp lists them. The members are Target's.
struct Family {
  bool (*supports)(const Graph&, const Stage&);
  Layout (*layout)(const Graph&, const Stage&, ValueId);
  std::unique_ptr<Kernel> (*make)(const Site&);
  std::optional<RowUse> (*row_use)(const Graph&, const Stage&) = nullptr;
  Cost (*cost)(const Graph&, const Stage&, int64_t rows) = nullptr;
};

// The first family that supports the stage, or null.
const Family* family_of(const Graph& graph, const Stage& stage);
// Runs any stage on the plain evaluator.
std::unique_ptr<Kernel> make_plain(const Site& site);

}  // namespace rabbet::cpu
