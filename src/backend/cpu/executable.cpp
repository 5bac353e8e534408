#include "backend/cpu/executable.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <utility>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "backend/cpu/families.h"
#include "backend/cpu/made_kernels.h"
#include "backend/host_backend.h"
#include "backend/reference/reference.h"
#include "base/error.h"
#include "base/poll.h"
#include "base/watch.h"
#include "ir/narrow.h"
#include "plan/scratch.h"
#include "plan/updates.h"

namespace rabbet::cpu {
namespace {

// Flushes denormals or keeps them, as asked, and at last restores the thread's mode.
class FloatMode {
 public:
  FloatMode() : found_(get()), now_(found_) {}
  ~FloatMode() { change(found_); }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

  void flush(bool wanted) { change((found_ & ~kFlush) | (wanted ? kFlush : 0)); }

 private:
  void change(uint64_t mode) {
    if (std::exchange(now_, mode) != mode) set(mode);
  }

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
  uint64_t found_, now_;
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
    parts_.reserve(plan_->steps.size());
    WeightHeap heap([this] { return packed_bytes(*plan_); });
    MadeKernel* made = kernels_->all.data();
    for (const Step& step : plan_->steps) {
      Part& part = parts_.emplace_back(Part{made});
      for (const Stage& stage : step.stages) {
        check_watch();
        const Site site{*plan_, plan_->graph,  stage,  pool_->threads(),
                        cache,  made->weights, *pool_, dry ? nullptr : &heap};
        const Kernel& kernel = made++->fit(site);
        part.lane_bytes = std::max(part.lane_bytes, round_up(kernel.scratch_bytes, kAlignment));
        if (kernel.plain) plain_bytes_ = std::max(plain_bytes_, evaluation_bytes(*plan_, stage));
      }
      const int64_t tasks = std::max(part.kernel().tasks, part.kernel().early_tasks);
      part.lanes =
          step.slabs.empty() ? std::clamp<int64_t>(tasks, 1, pool_->threads()) : step.lanes;
    }
    place_parts();
  }

  ~CpuExecutable() override {
    if (plan_->spares) plan_->spares->kernels.put(std::move(kernels_));
  }

  void run(Workspace& workspace, const RunArguments& given) const override {
    auto& space = static_cast<CpuWorkspace&>(workspace);
    bind(space, given);
    Run run{ThreadPool::Lease(*pool_),
            {space.bases.data(), nullptr, space.bases[Operand::kArena], &given.host}};
    const bool timed = !given.step_seconds.empty();
    for (size_t s = 0; s < parts_.size(); ++s) {
      const Step& step = plan_->steps[s];
      if (s == first_replacement_) lift_watches();
      if (step.is_guest) continue;
      const auto start =
          timed ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
      if (step.slabs.empty()) {
        run_whole(s, run, &Kernel::early_tasks, &Kernel::run_early);
        run_whole(s, run, &Kernel::tasks, &Kernel::run);
      } else {
        run_bands(s, run);
      }
      if (!timed) continue;
      const std::chrono::duration<double> each =
          (std::chrono::steady_clock::now() - start) / (step.guests.size() + 1);
      given.step_seconds[s] += each.count();
      for (const int64_t guest : step.guests) given.step_seconds[guest] += each.count();
    }
  }

  Description describe() const override {
    Description description{.scratch_bytes = extra_bytes_ + plain_bytes_};
    description.lent_bytes = HostWorkspace::padded(plan_->arena_bytes + description.scratch_bytes);
    for (const Part& part : parts_) description.plain.push_back(part.kernel().plain);
    return description;
  }

  void for_each_weight(const WeightVisitor& visit) const override {
    for (const MadeKernel& made : kernels_->all) {
      for (const HeldWeight& held : made.weights) visit(held.weight);
    }
  }

 private:
  // A step's kernels and scratch: first what its tasks share, and then a lane for each that can
  // run at once.
  struct Part {
    const MadeKernel* made;
    int64_t offset = 0;  // From the start of the arena.
    int64_t lanes = 1, lane_bytes = 0;

    const Kernel& kernel() const { return *made->kernel; }
    int64_t lane_offset(int64_t lane) const {
      return round_up(kernel().shared_bytes, kAlignment) + lane * lane_bytes;
    }
    Worker in_lane(const Worker& worker, int64_t lane) const {
      Worker own = worker.after(offset + lane_offset(lane));
      own.shared = worker.scratch + offset;
      return own;
    }
  };

  struct Run {
    ThreadPool::Lease lease;
    Worker worker;
    FloatMode mode;  // The caller's, which most steps leave as it is.
  };

  // The scratch of a step's guests follows its own.
  void place_parts() {
    std::vector<int64_t> sizes(parts_.size());
    for (size_t s = 0; s < parts_.size(); ++s) {
      if (!plan_->steps[s].is_guest) sizes[s] = parts_[s].lane_offset(parts_[s].lanes);
      for (const int64_t guest : plan_->steps[s].guests) {
        parts_[guest].offset = sizes[s];
        sizes[s] += parts_[guest].lane_offset(parts_[guest].lanes);
      }
    }
    const ScratchPlaces places = place_scratch(*plan_, sizes);
    extra_bytes_ = places.extra_bytes;
    // Scratch that stays with one thread from step to step stays in its cache.
    const int64_t usual = extra_bytes_ / pool_->threads() / kAlignment * kAlignment;
    for (size_t s = 0; s < parts_.size(); ++s) {
      const Step& step = plan_->steps[s];
      if (step.is_guest) continue;
      Part& part = parts_[s];
      part.offset = places.offsets[s];
      for (const int64_t guest : step.guests) parts_[guest].offset += part.offset;
      if (step.guests.empty() && part.kernel().shared_bytes == 0 && part.lane_bytes <= usual) {
        part.offset = plan_->arena_bytes;
        part.lane_bytes = usual;
      }
    }
  }

  void bind(CpuWorkspace& space, const RunArguments& given) const {
    const bool trains = !plan_->replaced.empty();
    space.bases.assign({nullptr, space.memory(plan_->arena_bytes + extra_bytes_, trains)});
    for (const auto tensors : {given.inputs, given.outputs}) {
      for (const Tensor* tensor : tensors)
        space.bases.push_back(static_cast<std::byte*>(tensor->data()));
    }
  }

  // The tasks of the step and of its guests make one job.
  void run_whole(size_t s, Run& run, int64_t Kernel::* tasks,
                 void (Kernel::*work)(const Worker&, int64_t) const) const {
    const std::span<const int64_t> guests = plan_->steps[s].guests;
    int64_t all = parts_[s].kernel().*tasks;
    for (const int64_t guest : guests) all += parts_[guest].kernel().*tasks;
    // Captured by value, it all reaches another core at once.
    run.lease.run(all, pool_->threads(),
                  [=, this, worker = run.worker, mode = &run.mode](ThreadPool::Turn turn) {
                    int64_t task = turn.task;
                    size_t owner = s;
                    for (size_t next = 0; task >= parts_[owner].kernel().*tasks;
                         owner = guests[next++])
                      task -= parts_[owner].kernel().*tasks;
                    const Part& part = parts_[owner];
                    std::optional<FloatMode> own;
                    perform(owner, part.kernel(), turn.thread == 0 ? *mode : own.emplace(), [&] {
                      const int64_t lane = part.lanes < pool_->threads() ? task : turn.thread;
                      (part.kernel().*work)(part.in_lane(worker, lane), task);
                    });
                  });
  }

  void run_bands(size_t s, Run& run) const {
    const Step& step = plan_->steps[s];
    const auto slabs = std::ssize(step.slabs);
    const int64_t images = plan_->graph.shape(step.stages.back().anchor.outputs[0])[0];
    run.lease.run(images * slabs, static_cast<int>(step.lanes), [&](ThreadPool::Turn turn) {
      const int64_t image = turn.task / slabs;
      Worker worker = parts_[s].in_lane(run.worker, turn.thread);
      if (step.buffer >= 0)
        worker.band = worker.bases[Operand::kArena] + plan_->buffers[step.buffer].offset +
                      turn.thread * step.lane_bytes;
      FloatMode mode;
      for (const Band& band : step.slabs[turn.task % slabs].after(turn.follows)) {
        const Kernel& kernel = *parts_[s].made[band.stage].kernel;
        perform(s, kernel, mode, [&] { kernel.run_rows(worker, image, band.first, band.end); });
      }
    });
  }

  void perform(size_t s, const Kernel& kernel, FloatMode& mode, auto work) const try {
    check_watch();
    mode.flush(kernel.flushes_denormals);
    work();
  } catch (const Error& error) {
    const Node& node = plan_->steps[s].stages[0].anchor;
    if (error.kind() != Error::Kind::argument || node.as<HostCall>() || node.names.empty()) throw;
    fail(error.kind(), "node '{}': {}", node.names[0], error.what());
  }

  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<ThreadPool> pool_;
  size_t first_replacement_ = first_replacement(*plan_);
  std::unique_ptr<MadeKernels> kernels_;
  std::vector<Part> parts_;
  int64_t extra_bytes_ = 0;  // Of scratch that reaches past the arena.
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
