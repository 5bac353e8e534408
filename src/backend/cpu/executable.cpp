#include "backend/cpu/executable.h"

#include <algorithm>
#include <chrono>
#include <set>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "backend/cpu/families.h"
#include "backend/cpu/made_kernels.h"
#include "backend/host_backend.h"
#include "backend/reference/reference.h"
#include "base/error.h"
#include "base/watch.h"
#include "ir/narrow.h"
#include "plan/scratch.h"

namespace rabbet::cpu {
namespace {

// Flushes denormals or keeps them, as asked; then restores the thread's mode.
class FloatMode {
 public:
  explicit FloatMode(bool flush)
      : found_(get()), wanted_((found_ & ~kFlush) | (flush ? kFlush : 0)) {
    if (wanted_ != found_) set(wanted_);
  }
  ~FloatMode() {
    if (wanted_ != found_) set(found_);
  }

 private:
#ifdef __x86_64__
  static constexpr uint64_t kFlush = 0x8040;  // MXCSR: flush to zero, and denormals are zero.
  static uint64_t get() { return _mm_getcsr(); }
  static void set(uint64_t mode) { _mm_setcsr(mode); }
#else
  static constexpr uint64_t kFlush = 1 << 24;  // FPCR.FZ
  static uint64_t get() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif
  uint64_t found_, wanted_;
};

// Its block is the arena, and the scratch that reaches past it.
struct CpuWorkspace : HostWorkspace {
  using HostWorkspace::HostWorkspace;

  std::vector<std::byte*> bases;
};

// An estimate: the constant second factors, and a little for their biases.
int64_t packed_bytes(const Plan& plan) {
  constexpr int64_t kWeightsPerBias = 256;
  int64_t bytes = 0;
  for (const Step& step : plan.steps) {
    for (const Stage& stage : step.stages) {
      const Node& node = stage.anchor;
      if ((node.as<MatMul>() || node.as<Conv>() || node.as<ConvTranspose>()) &&
          plan.graph.constant(node.inputs[1]))
        bytes += narrow_bytes(plan.graph.constant(node.inputs[1]));
      if (node.as<BlockMatMul>() && kBlockProductFamily.supports(plan.graph, stage))
        bytes += kBlockProductFamily.cost(plan.graph, stage, 0).weight_bytes;
    }
  }
  return bytes + bytes / kWeightsPerBias;
}

class CpuExecutable : public Executable {
 public:
  CpuExecutable(std::shared_ptr<const Plan> plan, WeightCache<WeightKey>& cache,
                std::shared_ptr<ThreadPool> pool, bool dry = false)
      : plan_(std::move(plan)), pool_(std::move(pool)), kernels_(MadeKernels::take(*plan_)) {
    const size_t steps = plan_->steps.size();
    std::vector<int64_t> sizes;
    sizes.reserve(steps);
    firsts_.reserve(steps);
    thread_bytes_.reserve(steps);
    WeightHeap heap([this] { return packed_bytes(*plan_); });
    MadeKernel* made = kernels_->all.data();
    for (const Step& step : plan_->steps) {
      firsts_.push_back(made);
      int64_t& each = thread_bytes_.emplace_back();
      for (const Stage& stage : step.stages) {
        check_watch();
        const Site site{*plan_, plan_->graph,  stage,  pool_->threads(),
                        cache,  made->weights, *pool_, dry ? nullptr : &heap};
        const Kernel& kernel = made++->fit(site);
        each = std::max(each, round_up(kernel.scratch_bytes, kAlignment));
        if (kernel.plain) plain_bytes_ = std::max(plain_bytes_, evaluation_bytes(*plan_, stage));
      }
      const Kernel& first = *firsts_.back()->kernel;
      const int64_t threads = std::max(first.tasks, first.early_tasks) > 1 ? pool_->threads() : 1;
      sizes.push_back(round_up(first.shared_bytes, kAlignment) +
                      each * (step.slabs.empty() ? threads : step.lanes));
    }
    scratch_ = place_scratch(*plan_, sizes);
  }

  ~CpuExecutable() override {
    if (plan_->spares) plan_->spares->kernels.put(std::move(kernels_));
  }

  void run(Workspace& workspace, const RunArguments& given) const override {
    auto& space = static_cast<CpuWorkspace&>(workspace);
    bind(space, given);
    ThreadPool::Lease lease(*pool_);
    const bool timed = !given.step_seconds.empty();
    for (size_t s = 0; s < firsts_.size(); ++s) {
      const auto start =
          timed ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
      run_step(s, lease,
               {space.bases.data(), nullptr, space.bases[Operand::kArena] + scratch_.offsets[s],
                &given.host});
      if (timed)
        given.step_seconds[s] +=
            std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
  }

  Description describe() const override {
    Description description{.scratch_bytes = scratch_.extra_bytes + plain_bytes_};
    description.lent_bytes = HostWorkspace::padded(plan_->arena_bytes + description.scratch_bytes);
    for (const auto* first : firsts_) description.plain.push_back(first->kernel->plain);
    return description;
  }

  void for_each_weight(const WeightVisitor& visit) const override {
    for (const MadeKernel& made : kernels_->all) {
      for (const HeldWeight& held : made.weights) visit(held.weight);
    }
  }

 private:
  void bind(CpuWorkspace& space, const RunArguments& given) const {
    space.bases.assign({nullptr, space.memory(plan_->arena_bytes + scratch_.extra_bytes)});
    for (const auto tensors : {given.inputs, given.outputs}) {
      for (const Tensor* tensor : tensors)
        space.bases.push_back(static_cast<std::byte*>(tensor->data()));
    }
  }

  void run_step(size_t s, ThreadPool::Lease& lease, const Worker& first) const try {
    const Step& step = plan_->steps[s];
    const MadeKernel* made = firsts_[s];
    if (step.slabs.empty()) {
      const Kernel& kernel = *made->kernel;
      Worker sharing = first.after(round_up(kernel.shared_bytes, kAlignment));
      sharing.shared = first.scratch;
      const auto run_all = [&](int64_t tasks, auto work) {
        lease.run(tasks, pool_->threads(), [&](int64_t task, int thread) {
          check_watch();
          const FloatMode mode(kernel.flushes_denormals);
          (kernel.*work)(sharing.after(thread * thread_bytes_[s]), task);
        });
      };
      if (kernel.early_tasks > 0) run_all(kernel.early_tasks, &Kernel::run_early);
      return run_all(kernel.tasks, &Kernel::run);
    }
    const auto slabs = std::ssize(step.slabs);
    const int64_t images = plan_->graph.shape(step.stages.back().anchor.outputs[0])[0];
    lease.run(images * slabs, static_cast<int>(step.lanes), [&](int64_t task, int thread) {
      Worker worker = first.after(thread * thread_bytes_[s]);
      if (step.buffer >= 0)
        worker.band = worker.bases[Operand::kArena] + plan_->buffers[step.buffer].offset +
                      thread * step.lane_bytes;
      for (const Band& band : step.slabs[task % slabs]) {
        check_watch();
        const Kernel& kernel = *made[band.stage].kernel;
        const FloatMode mode(kernel.flushes_denormals);
        kernel.run_rows(worker, task / slabs, band.first, band.end);
      }
    });
  } catch (const Error& error) {
    const Node& node = plan_->steps[s].stages[0].anchor;
    if (error.kind() != Error::Kind::argument || node.as<HostCall>() || node.names.empty()) throw;
    fail(error.kind(), "node '{}': {}", node.names[0], error.what());
  }

  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<ThreadPool> pool_;
  std::unique_ptr<MadeKernels> kernels_;
  std::vector<const MadeKernel*> firsts_;  // Each step's first among those.
  std::vector<int64_t> thread_bytes_;      // Of scratch, for each step.
  ScratchPlaces scratch_;
  int64_t plain_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Executable> compile(std::shared_ptr<const Plan> plan, WeightCache<WeightKey>& cache,
                                    std::shared_ptr<ThreadPool> pool) {
  return std::make_unique<CpuExecutable>(std::move(plan), cache, std::move(pool));
}

int64_t measure(const Plan& plan, std::shared_ptr<ThreadPool> pool) {
  const Budget::Scope only_measured(nullptr);
  WeightCache<WeightKey> cache;
  const std::shared_ptr<const Plan> borrowed(std::shared_ptr<const Plan>(), &plan);
  const CpuExecutable dry(borrowed, cache, std::move(pool), true);
  int64_t bytes = dry.describe().scratch_bytes;
  std::set<const Weight*> seen;
  dry.for_each_weight([&](const auto& weight) {
    if (seen.insert(weight.get()).second) bytes += weight->bytes;
  });
  return bytes;
}

std::unique_ptr<Workspace> make_workspace(LentBlock lent) {
  return std::make_unique<CpuWorkspace>(lent);
}

}  // namespace rabbet::cpu
