#include "backend/gpu/step_compiler.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "backend/gpu/in_parallel.h"
#include "backend/gpu/kernels/kernels.h"
#include "backend/gpu/kernels/precision.h"
#include "backend/gpu/span_packer.h"
#include "backend/gpu/writer/twins.h"
#include "base/error.h"
#include "base/poll.h"
#include "plan/planner.h"

namespace rabbet::gpu {
namespace {

// A step is known again in another plan by its primitive and its source nodes.
uint64_t origin_of(const Step& step) {
  uint64_t key = step.stages[0].anchor.op.index();
  for (const std::string_view name : names_of(step)) {
    key = mix(key, std::hash<std::string_view>()(name));
  }
  return key;
}

// Repeats a step for each of its stretches.
std::vector<CompiledStep> with_stretches(std::vector<CompiledStep> steps) {
  std::vector<CompiledStep> launches;
  for (CompiledStep& step : steps) {
    WrittenKernel& written = step.written;
    for (int64_t first = 0; first < written.total; first += written.stretch) {
      written.parameters[0].number = static_cast<int32_t>(first);
      if (first + written.stretch >= written.total) break;
      launches.push_back(step);
      launches.back().written.parameters[1].number = static_cast<int32_t>(first + written.stretch);
    }
    launches.push_back(std::move(step));
  }
  return launches;
}

}  // namespace

StepCompiler::StepCompiler(Device& device, const BackendOptions& options)
    : device_(device),
      options_{device.dialect, device.limits, halves_of(options.precision)},
      threads_(options.threads > 0 ? options.threads : available_threads()),
      kernels_(device, threads_) {}

std::vector<CompiledStep> StepCompiler::compile(const Plan& plan) {
  device_.toolchain();  // The child of a fork fails here, before a lock that its parent held.
  std::vector<WriterOptions> options(plan.steps.size(), options_);
  std::vector<CompiledStep> steps = compile(plan, options);
  if (tune(plan, steps, options)) steps = compile(plan, options);
  return with_stretches(std::move(steps));
}

std::vector<CompiledStep> StepCompiler::compile(const Plan& plan,
                                                std::span<WriterOptions> options) {
  std::vector<CompiledStep> steps = write(plan, options);
  while (!load(kernels_, steps, options)) steps = write(plan, options);
  upload_weights(plan, steps);
  return steps;
}

std::vector<CompiledStep> StepCompiler::write(const Plan& plan,
                                              std::span<const WriterOptions> options) {
  const std::vector<size_t> twins = first_twins(plan);
  std::unordered_map<uint64_t, uint64_t> repeats;
  std::vector<CompiledStep> steps;
  std::vector<size_t> starts;  // Of each step's kernels.
  for (size_t step = 0; step < twins.size(); ++step) {
    check_watch();
    starts.push_back(steps.size());
    if (const size_t twin = twins[step]; twin != step) {
      for (size_t i = starts[twin]; i < starts[twin + 1]; ++i) {
        steps.push_back({step, steps[i].written, steps[i].kernel});
        adapt_to_twin(steps.back().written.parameters, plan, twin, step, options_.halves);
      }
      continue;
    }
    const auto add = [&](WrittenKernel written) {
      if (written.groups == 0) return;
      std::shared_ptr<Kernel> kernel = kernels_.find(std::move(written.code));
      steps.push_back({step, std::move(written), std::move(kernel)});
    };
    const uint64_t origin = origin_of(plan.steps[step]);
    auto& [prelude, history, mutex] = history_of(mix(origin, repeats[origin]++));
    const std::lock_guard lock(mutex);
    add(write_prelude(plan, step, options[step], prelude));
    add(write_kernel(plan, step, options[step], history));
  }
  return steps;
}

StepCompiler::SharedHistory& StepCompiler::history_of(uint64_t key) {
  const std::lock_guard lock(histories_mutex_);
  return histories_[key];
}

bool StepCompiler::load(KernelCache& kernels, std::span<const CompiledStep> steps,
                        std::span<WriterOptions> options) const {
  std::vector<Kernel*> wanted;
  wanted.reserve(steps.size());
  for (const CompiledStep& step : steps) wanted.push_back(step.kernel.get());
  kernels.load(wanted);

  std::map<size_t, int64_t> smaller;
  for (const CompiledStep& step : steps) {
    const KernelCode& code = step.kernel->code;
    const int64_t most = step.kernel->loaded->thread_limit;
    if (code.threads <= most) continue;
    if (code.threads > options[step.step].limits.group_threads || code.threads == 1) {
      fail(Error::Kind::device, "{} runs the kernel {} in groups of at most {}, but it needs {}",
           device_.name, code.name, most, code.threads);
    }
    smaller[step.step] = code.threads / 2;
  }
  for (const auto& [step, threads] : smaller) options[step].limits.group_threads = threads;
  return smaller.empty();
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
  for_each_constant([&](CompiledStep& step, const Parameter& parameter, const WeightKey& key,
                        int64_t bytes) {
    step.weights.push_back(weights_.get<DeviceWeight>(
        key, bytes, [&](const auto& weight) { weight->memory = device_.allocate(bytes); }));
    if (bytes > 0 && !step.weights.back()->is_filled)
      empty.push_back({&plan.steps[step.step].stages[0].anchor, &parameter, step.weights.back()});
  });
  if (empty.empty()) return;

  // Another thread may have been at these, and may have failed.
  const auto turn = lock_watched(filling_);
  std::set<const DeviceWeight*> seen;
  std::erase_if(empty, [&](const EmptyWeight& each) {
    return each.weight->is_filled || !seen.insert(each.weight.get()).second;
  });
  fill(plan.graph, empty);
  for (const EmptyWeight& each : empty) each.weight->is_filled = true;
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
        weight->is_filled = true;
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
