#include "backend/gpu/executable.h"

#include <algorithm>
#include <utility>

#include "backend/gpu/launch_pacer.h"
#include "base/error.h"
#include "base/watch.h"
#include "ir/cell.h"
#include "plan/planner.h"
#include "plan/scratch.h"

namespace rabbet::gpu {
namespace {

// Names go only into a comment that no compiler sees, and even there as plain characters.
std::string plain_names(const Step& step) {
  std::string text;
  for (const std::string_view name : names_of(step)) {
    text += text.empty() ? "" : ", ";
    for (const char c : name) text += c < ' ' || c > '~' || c == '\\' || c == '?' ? '_' : c;
  }
  return text;
}

// Puts the steps' scratch in the arena's gaps, and gives how far it reaches beyond its end.
int64_t assign_scratch(const Plan& plan, std::span<CompiledStep> steps) {
  std::vector<int64_t> sizes;
  for (const CompiledStep& step : steps) {
    if (step.written.scratch_bytes == 0) continue;
    sizes.resize(plan.steps.size());
    sizes[step.step] = round_up(step.written.scratch_bytes, kAlignment);
  }
  const ScratchPlaces places = place_scratch(plan, sizes);
  for (CompiledStep& step : steps) {
    std::vector<Parameter>& parameters = step.written.parameters;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].kind == Parameter::Kind::scratch)
        parameters[i + 1].number = as_index(places.offsets[step.step] / kVectorBytes);
    }
  }
  return places.extra_bytes;
}

// One executable's launches, as last recorded in a workspace.
struct Recorded {
  std::weak_ptr<const Plan> plan;
  std::unique_ptr<LaunchPacer> pacer;
  std::unique_ptr<Recording> recording;
  std::vector<uint64_t> identities;  // Of the arena, the inputs and the outputs.
};

struct GpuWorkspace final : Workspace {
  explicit GpuWorkspace(Device& device) : device(device), queue(device.queue()) {}

  // Gives what kernels have reported, and clears it.
  Status take_status() {
    void* const host = status->map();
    const Status found = std::exchange(*static_cast<Status*>(host), {});
    status->unmap(host);
    status_is_clear = true;
    return found;
  }

  Device& device;
  std::unique_ptr<Queue> queue;
  std::shared_ptr<DeviceMemory> arena, status;
  // For the plans whose updates read the status, which would be slow in the host's memory.
  std::shared_ptr<DeviceMemory> near_status;
  Status fetched_status;
  StandIns stand_ins;
  std::vector<Recorded> recorded;
  Buffers buffers;
  bool status_is_clear = false;
};

class GpuExecutable final : public Executable {
 public:
  GpuExecutable(Device& device, std::shared_ptr<const Plan> plan, std::vector<CompiledStep> steps)
      : device_(device),
        plan_(std::move(plan)),
        ports_(device, *plan_),
        steps_(std::move(steps)),
        scratch_bytes_(assign_scratch(*plan_, steps_)) {
    for (const CompiledStep& step : steps_) {
      for (const Parameter& parameter : step.written.parameters) {
        checks_indices_ |= parameter.kind == Parameter::Kind::status;
      }
    }
  }

  void run(Workspace& workspace, const RunArguments& given) const override {
    if (steps_.empty()) return;
    auto& space = static_cast<GpuWorkspace&>(workspace);
    check_watch();
    find_buffers(space, given);
    const Recorded& recorded = record(space);
    try {
      enqueue(space, recorded, given);
    } catch (const Error&) {
      space.queue->finish();  // Transfers may still use the caller's memory.
      throw;
    }
    space.queue->finish();
    ports_.hand_out(given, space.buffers, space.stand_ins);
    if (!checks_indices_) return;
    if (const Status status = updates() ? space.fetched_status : space.take_status();
        status.step > 0) {
      if (plan_->steps[status.step - 1].stages[0].anchor.as<Recurrent>())
        checked_length(status.index, status.extent);
      fail(Error::Kind::argument, "{}: index {} is out of range for an axis of {}",
           plain_names(plan_->steps[status.step - 1]), status.index, status.extent);
    }
  }

  Description describe() const override {
    return {.scratch_bytes = scratch_bytes_, .launches = std::ssize(steps_)};
  }

  void for_each_weight(const WeightVisitor& visit) const override {
    for (const CompiledStep& step : steps_) {
      for (const auto& weight : step.weights) visit(weight);
    }
  }

  std::vector<KernelSource> sources() const override {
    std::vector<KernelSource> sources;
    for (const CompiledStep& step : steps_) {
      const KernelCode& code = step.kernel->code;
      sources.push_back(
          {fmt::format("{:03}_{}.{}", step.step, code.name, device_.dialect->extension),
           fmt::format("// Nodes: {}.\n// Groups: {} of {} threads.\n\n{}",
                       plain_names(plan_->steps[step.step]), step.written.groups, code.threads,
                       code.source)});
    }
    return sources;
  }

 private:
  bool updates() const { return checks_indices_ && !plan_->replaced.empty(); }

  void find_buffers(GpuWorkspace& space, const RunArguments& given) const {
    if (checks_indices_ && !updates()) {
      if (!space.status) space.status = device_.allocate(sizeof(Status), true);
      if (!space.status_is_clear) space.take_status();
      space.status_is_clear = false;
    }
    space.buffers.arena = &at_least(device_, space.arena, plan_->arena_bytes + scratch_bytes_);
    space.buffers.status =
        updates() ? &at_least(device_, space.near_status, sizeof(Status)) : space.status.get();
    ports_.locate(given, space.buffers, space.stand_ins);
  }

  // A recording holds addresses, so the launches that use a changed buffer are updated.
  const Recorded& record(GpuWorkspace& space) const {
    const Buffers& buffers = space.buffers;
    std::erase_if(space.recorded, [](const Recorded& each) { return each.plan.expired(); });
    auto found = std::find_if(space.recorded.begin(), space.recorded.end(),
                              [&](const Recorded& each) { return each.plan.lock() == plan_; });
    if (found == space.recorded.end()) {
      found = space.recorded.insert(
          found, {plan_, std::make_unique<LaunchPacer>(*plan_, steps_, device_.limits)});
    }
    std::vector<const DeviceMemory*> changed;
    size_t position = 0;
    found->identities.resize(1 + buffers.inputs.size() + buffers.outputs.size());
    const auto compare = [&](const DeviceMemory* memory) {
      if (std::exchange(found->identities[position++], memory->identity) != memory->identity) {
        changed.push_back(memory);
      }
    };
    compare(buffers.arena);
    for (const Location& input : buffers.inputs) compare(input.memory);
    for (const Location& output : buffers.outputs) compare(output.memory);
    if (found->recording && changed.empty()) return *found;

    std::unique_ptr<Recording> recording = std::move(found->recording);
    std::vector<Launch> launches;
    launches.reserve(steps_.size());
    for (const CompiledStep& step : steps_) launches.push_back(bind(*plan_, step, buffers));
    for (size_t i = 0; recording && i < launches.size(); ++i) {
      const auto& arguments = launches[i].arguments;
      if (std::any_of(arguments.begin(), arguments.end(), [&](const Argument& argument) {
            return std::find(changed.begin(), changed.end(), argument.memory) != changed.end();
          })) {
        recording->update(i, launches[i]);
      }
    }
    found->recording = recording ? std::move(recording) : space.queue->record(launches);
    return *found;
  }

  void enqueue(GpuWorkspace& space, const Recorded& recorded, const RunArguments& given) const {
    Queue& queue = *space.queue;
    ports_.send(queue, given, space.buffers, space.stand_ins);
    static constexpr Status kClear;
    if (updates()) queue.upload(*space.near_status, &kClear, sizeof kClear);
    if (given.step_seconds.empty()) {
      recorded.pacer->run(queue, *recorded.recording);
    } else {
      const std::vector<double> seconds = recorded.pacer->time(queue, *recorded.recording);
      for (size_t i = 0; i < steps_.size(); ++i) given.step_seconds[steps_[i].step] += seconds[i];
    }
    ports_.fetch(queue, given, space.buffers, space.stand_ins);
    if (updates()) queue.download(&space.fetched_status, *space.near_status, sizeof(Status));
  }

  Device& device_;
  std::shared_ptr<const Plan> plan_;
  Ports ports_;
  std::vector<CompiledStep> steps_;
  int64_t scratch_bytes_;
  bool checks_indices_ = false;
};

}  // namespace

Launch bind(const Plan& plan, const CompiledStep& step, const Buffers& buffers) {
  Launch launch{step.kernel->loaded, step.written.groups};
  launch.arguments.reserve(step.written.parameters.size());
  auto weight = step.weights.begin();
  int32_t shift = 0;  // A tensor's offset is the parameter after it.
  for (const Parameter& parameter : step.written.parameters) {
    Argument& argument =
        launch.arguments.emplace_back(nullptr, parameter.number + std::exchange(shift, 0));
    argument.boxes = parameter.boxes;
    if (parameter.kind == Parameter::Kind::constant) argument.memory = (*weight++)->memory.get();
    if (parameter.kind == Parameter::Kind::status) argument.memory = buffers.status;
    if (parameter.kind == Parameter::Kind::scratch) argument.memory = buffers.arena;
    if (parameter.kind != Parameter::Kind::tensor) continue;
    const Place& place = plan.places[parameter.value];
    const Location root = place.space == Place::Space::input    ? buffers.inputs[place.root]
                          : place.space == Place::Space::output ? buffers.outputs[place.root]
                                                                : Location{buffers.arena};
    argument.memory = root.memory;
    if (parameter.boxes) {
      argument.boxes->offset += static_cast<int64_t>(root.offset);
      continue;
    }
    shift = static_cast<int32_t>(root.offset / size_of(plan.graph.dtype(parameter.value)));
  }
  return launch;
}

std::unique_ptr<Executable> make_executable(Device& device, std::shared_ptr<const Plan> plan,
                                            std::vector<CompiledStep> steps) {
  return std::make_unique<GpuExecutable>(device, std::move(plan), std::move(steps));
}

std::unique_ptr<Workspace> make_workspace(Device& device) {
  return std::make_unique<GpuWorkspace>(device);
}

}  // namespace rabbet::gpu
