// What a CPU kernel is, and what it is built from.
#pragma once

#include "backend/cpu/operand.h"
#include "backend/cpu/weight_heap.h"
#include "backend/cpu/weights.h"
#include "base/thread_pool.h"

namespace rabbet::cpu {

// A cache line, and the widest vector.
constexpr int64_t kLineFloats = 16;
// With so many equal pieces for each thread or task, it matters little that some get one more.
constexpr int64_t kAmplePieces = 4;
// Handing work to another thread, and fetching its results, costs about this much.
constexpr double kLeastTaskSeconds = 4e-6;

struct Site;

// One stage, ready to run. It allocates nothing when it runs, and each element that it writes has
// the same bits however the work is cut.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Becomes what would be made for the same stage in another plan of the draft, with the weights
  // that it has. After false it must not be run.
  virtual bool refit(const Site&) { return false; }

  // Tasks may run at once, in any order. One may fail by throwing.
  virtual void run(const Worker& worker, int64_t task) const = 0;

  // Tasks that all end before any other starts. They leave their results in `Worker::shared`.
  virtual void run_early(const Worker&, int64_t /*task*/) const {}

  // A kernel that can run band by band has both of these. The second computes rows [first, end) of
  // one image.
  static std::optional<RowUse> row_use(const Graph&, const Stage&) { return {}; }
  virtual void run_rows(const Worker&, int64_t /*image*/, int64_t /*first*/,
                        int64_t /*end*/) const {}

  int64_t tasks = 1, early_tasks = 0;
  int64_t scratch_bytes = 0, shared_bytes = 0;
  bool flushes_denormals = true;  // They cost some processors a hundred cycles each.
  bool plain = false;
};

// The stage that is being compiled.
struct Site {
  const Plan& plan;
  const Graph& graph;
  const Stage& stage;
  int threads;
  WeightCache<WeightKey>& cache;
  HeldWeights& held;  // The kernel's.
  ThreadPool& pool;
  WeightHeap* heap;  // Null if the kernel is only measured: weights then get sizes but no contents.

  // A constant comes dense and aligned.
  Operand operand(ValueId id) const;
  Operand operand(const Constant& constant) const;
  // With `glances`, rows from a disk are not kept, so they count for no more than a file keeps.
  LookupTable table(const Constant& constant, int64_t axis, bool glances) const;

  // `bytes` that `fill` writes over zeros, or has written for an equal key. They live as long as
  // the plan.
  const std::byte* packed(const WeightKey& key, int64_t bytes,
                          const std::function<void(std::byte*)>& fill) const;
  // The same for a constant that may be large, which is never in memory as a whole.
  const std::byte* packed(const WeightKey& key, int64_t bytes, const Constant& source,
                          const std::function<WeightPacker()>& packer) const;
  // The same for one that costs something to name.
  const std::byte* packed(const WeightKey& key, int64_t bytes,
                          const std::function<Constant()>& source,
                          const std::function<WeightPacker()>& packer) const;

  // Into how many tasks, at most `most`, to cut work that takes one thread so long.
  int64_t split(double seconds, int64_t most) const;
};

// Visits slices along one of the axes, perhaps on several threads.
void for_each_slice(const Site& site, const Constant& constant, const Dims& axes,
                    const std::function<void(const Constant& slice, const Region&)>& visit,
                    int64_t granule = 1);

// The start of piece i when `total` is cut into `pieces` at multiples of `granule`.
inline int64_t cut(int64_t total, int64_t pieces, int64_t i, int64_t granule = 1) {
  return std::min(total, ceil_div(total, granule) * i / pieces * granule);
}

// Kernels for one kind of stage; families.cpp lists them. All but `make` answer for Target.
struct Family {
  // From a kernel's constructor and its static members of the same names.
  template <class K>
  static constexpr Family of() {
    const auto make = [](const Site& site) -> std::unique_ptr<Kernel> {
      return std::make_unique<K>(site);
    };
    return {K::supports, K::layout, K::row_use, K::cost, make, sizeof(K)};
  }

  bool (*supports)(const Graph&, const Stage&);
  Layout (*layout)(const Graph&, const Stage&, ValueId);
  std::optional<RowUse> (*row_use)(const Graph&, const Stage&);
  Cost (*cost)(const Graph&, const Stage&, int64_t rows);
  std::unique_ptr<Kernel> (*make)(const Site&);
  size_t kernel_bytes;
};

}  // namespace rabbet::cpu
