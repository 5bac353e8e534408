#include "backend/gpu/step_compiler.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "backend/gpu/disk_cache.h"
#include "backend/gpu/kernels/kernels.h"
#include "backend/gpu/span_packer.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "base/watch.h"
#include "plan/planner.h"

namespace rabbet::gpu {

namespace {

// The threads end with the work, since a GPU run has no use for them.
template <class Work>
void in_parallel(int64_t count, int threads, const Work& work) {
  if (count == 0) return;
  ThreadPool pool(static_cast<int>(std::min<int64_t>(count, threads)));
  ThreadPool::Lease(pool).run(count, threads, [&](int64_t task, int) {
    check_watch();
    work(task);
  });
}

// Null if there is none, or if the driver refuses it, as one that has changed may.
std::shared_ptr<const LoadedKernel> load_cached(Device& device, const KernelCode& code,
                                                const std::string& key) {
  const std::optional<std::string> binary = read_cache(key);
  try {
    return binary ? device.load(code, *binary) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace

StepCompiler::StepCompiler(Device& device, const BackendOptions& options)
    : device_(device),
      options_{device.dialect, device.limits, options.half},
      threads_(options.threads > 0 ? options.threads : available_threads()) {}

std::vector<CompiledStep> StepCompiler::compile(const Plan& plan) {
  const std::vector<History*> histories = histories_of(plan);
  std::vector<CompiledStep> steps;
  do {
    steps.clear();
    for (size_t step = 0; step < plan.steps.size(); ++step) {
      check_watch();
      steps.push_back({step, write_prelude(plan, step, options_)});
      steps.push_back(write(plan, step, *histories[step]));
    }
    std::erase_if(steps, [](const CompiledStep& each) { return each.written.groups == 0; });
  } while (!build(steps));
  upload_weights(plan, steps);
  tune(plan, steps, histories);
  return steps;
}

// A step is known again in another plan by its primitive and its source nodes.
std::vector<History*> StepCompiler::histories_of(const Plan& plan) {
  std::vector<History*> histories;
  std::unordered_map<uint64_t, uint64_t> repeats;
  for (const Step& step : plan.steps) {
    uint64_t key = step.stages[0].anchor.op.index();
    for (const std::string_view name : names_of(step)) {
      key = mix(key, std::hash<std::string_view>()(name));
    }
    histories.push_back(&histories_[mix(key, repeats[key]++)]);
  }
  return histories;
}

CompiledStep StepCompiler::write(const Plan& plan, size_t step, History& history,
                                 size_t choice) const {
  WriterOptions options = options_;
  options.choice = choice;
  return {step, write_kernel(plan, step, options, history)};
}

bool StepCompiler::build(std::span<CompiledStep> steps) {
  std::erase_if(kernels_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<CompiledStep*> missing;
  for (CompiledStep& step : steps) {
    if (kernels_.try_emplace(step.written.code.source).second) missing.push_back(&step);
  }
  std::atomic<bool> cache_grew = false;
  in_parallel(std::ssize(missing), threads_, [&](size_t i) {
    const KernelCode& code = missing[i]->written.code;
    const std::string key = device_.toolchain() + '\n' + code.source;
    missing[i]->kernel = load_cached(device_, code, key);
    if (missing[i]->kernel) return;
    const std::string binary = device_.compile(code);
    missing[i]->kernel = device_.load(code, binary);
    write_cache(key, binary);
    cache_grew = true;
  });
  if (cache_grew) trim_cache();

  for (const CompiledStep* step : missing) kernels_[step->written.code.source] = step->kernel;
  for (CompiledStep& step : steps) {
    step.kernel = kernels_[step.written.code.source].lock();
    const int64_t threads = step.written.code.threads;
    if (threads <= step.kernel->thread_limit) continue;
    if (threads > options_.limits.group_threads || threads == 1) {
      fail(Error::Kind::device, "{} runs the kernel {} in groups of at most {}, but it needs {}",
           device_.name, step.written.code.name, step.kernel->thread_limit, threads);
    }
    options_.limits.group_threads = threads / 2;
    for (auto& [key, history] : histories_) history.tile.clear();
    return false;
  }
  return true;
}

void StepCompiler::upload_weights(const Plan& plan, std::span<CompiledStep> steps) {
  const auto for_each_constant = [&](const auto& visit) {
    for (CompiledStep& step : steps) {
      for (const Parameter& parameter : step.written.parameters) {
        if (parameter.kind != Parameter::Kind::constant) continue;
        const Packing& packing = parameter.packing;
        visit(step, parameter, WeightKey{plan.graph.constant(parameter.value).key(), packing},
              packing.size * static_cast<int64_t>(size_of(packing.dtype)));
      }
    }
  };
  // A limit that is too low fails before any weight is made, and then knows what would do.
  std::set<WeightKey> missing;
  int64_t wanted = plan.arena_bytes;
  for_each_constant([&](CompiledStep&, const Parameter&, const WeightKey& key, int64_t bytes) {
    if (!weights_.holds(key) && missing.insert(key).second) wanted += bytes;
  });
  charge(wanted);

  std::vector<EmptyWeight> empty;
  for_each_constant(
      [&](CompiledStep& step, const Parameter& parameter, const WeightKey& key, int64_t bytes) {
        step.weights.push_back(weights_.get<DeviceWeight>(key, bytes, [&](const auto& weight) {
          weight->memory = device_.allocate(bytes);
          if (bytes > 0)
            empty.push_back({&plan.steps[step.step].stages[0].anchor, &parameter, weight});
        }));
      });
  if (!empty.empty()) fill(plan.graph, empty);
}

void StepCompiler::fill(const Graph& graph, std::span<const EmptyWeight> weights) {
  // Records go in pieces, so that all threads share a large matrix and the host holds little of it.
  constexpr int64_t kPieceBytes = 2 << 20;
  const std::unique_ptr<Queue> queue = device_.queue();
  std::mutex mutex;
  // What each thread has on the host is no part of the device's memory.
  const int threads = Budget::current() != nullptr ? 1 : threads_;
  const Budget::Scope uncounted(nullptr);
  std::vector<std::function<void()>> tasks;
  for (const auto& [node, parameter, weight] : weights) {
    const auto upload = [&, &memory = *weight->memory](const std::byte* bytes, int64_t size,
                                                       int64_t at) {
      const std::lock_guard lock(mutex);
      queue->upload(memory, bytes, size, at);
      queue->finish();
    };
    if (!parameter->packing.spans) {
      tasks.emplace_back([upload, &constant = graph.constant(parameter->value),
                          &packing = parameter->packing, &weight = weight] {
        upload(pack(constant, packing).get(), weight->bytes, 0);
        hand_over(constant, packing, weight);
      });
      continue;
    }
    const SpanLayout& layout = *parameter->packing.spans;
    const auto packer = std::make_shared<SpanPacker>(graph, *node, layout);
    const int64_t each = layout.bytes() / layout.tiles(), most = ceil_div(kPieceBytes, each);
    for (int64_t first = 0; first < layout.tiles(); first += most) {
      tasks.emplace_back([=, tiles = std::min(most, layout.tiles() - first)] {
        const std::shared_ptr<std::byte> records = allocate_on_heap(tiles * each);
        packer->pack(first, tiles, records.get());
        upload(records.get(), tiles * each, first * each);
      });
    }
  }
  in_parallel(std::ssize(tasks), threads, [&](size_t i) { std::exchange(tasks[i], {})(); });
}

}  // namespace rabbet::gpu
