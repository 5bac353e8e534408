// The boundary between the runtime and whatever runs a plan.
#pragma once

#include "base/budget.h"
#include "ir/host.h"
#include "plan/planner.h"

namespace rabbet {

// A constant in the form in which a backend holds it; plans share these.
struct Weight {
  virtual ~Weight() = default;
  int64_t bytes = 0;
  Charge charge;
  mutable std::atomic<bool> has_outline = false;  // The plan cache has offered it to one.
};
using WeightVisitor = std::function<void(const std::shared_ptr<const Weight>&)>;

// Host memory of the caller's, to serve as an arena.
using LentBlock = std::optional<std::span<std::byte>>;

// One context's memory on one backend: an arena and scratch, for whichever plan runs.
class Workspace {
 public:
  virtual ~Workspace() = default;
};

// Tensors are dense, have the plan's types, and lie where the backend reaches them. Those on the
// host are aligned to their element size, and outputs overlap neither inputs nor each other.
// Only the pairs of `updated_inputs` may be given as one.
struct RunArguments {
  std::span<const Tensor* const> inputs, outputs;
  Host& host;
  std::span<double> step_seconds;  // If not empty, each step's time is added here.
};

struct KernelSource {
  std::string file_name, code;
};

// What a compiled plan needs and does.
struct Description {
  // All threads together, with band memory and what the plain evaluator allocates.
  int64_t scratch_bytes = 0;
  int64_t launches = 0;
  // The size of a lent block that it can work in; 0 if it uses none.
  int64_t lent_bytes = 0;
  std::vector<bool> plain;  // For each step, true if it runs on the plain evaluator; may be empty.
};

// Several threads may run one executable at once, each with its own workspace.
class Executable {
 public:
  virtual ~Executable() = default;
  // Grows the workspace if it is too small; allocates nothing otherwise.
  virtual void run(Workspace& workspace, const RunArguments& arguments) const = 0;
  virtual Description describe() const = 0;
  // One may come several times.
  virtual void for_each_weight(const WeightVisitor& visit) const = 0;
  // Of the kernels that it has generated.
  virtual std::vector<KernelSource> sources() const { return {}; }
};

// One for each model. The runtime calls `prepare` and `compile` from one thread at a time.
class Backend : public Target {
 public:
  // "cpu", "opencl:0", ...
  virtual std::string name() const = 0;
  // Runs the passes that suit this backend over a graph fresh from an importer.
  virtual Graph prepare(Graph graph) const = 0;
  // How its graphs are to be planned, a memory limit apart.
  virtual PlanOptions planning() const { return {}; }
  virtual std::unique_ptr<Executable> compile(std::shared_ptr<const Plan> plan) = 0;

  // It works in the `lent` block, if there is one and that is its kind of memory.
  virtual std::unique_ptr<Workspace> workspace(LentBlock lent) = 0;
  // In the backend's own memory, not initialised.
  virtual Tensor allocate(const Type& type) = 0;
  // True if its executables take the tensor where it lies. All take those in host memory.
  virtual bool reaches(const Tensor& tensor) const = 0;
  // True if its memory is not the host's, so that values are worth keeping there.
  virtual bool has_own_memory() const = 0;
};

struct BackendOptions {
  int threads = 0;  // 0: what the affinity mask and the cgroup quota allow.
  Precision precision = Precision::f32;
};

}  // namespace rabbet
