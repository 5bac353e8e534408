#include "backend/gpu/executable.h"

#include <algorithm>
#include <set>
#include <utility>

#include "backend/gpu/launch_pacer.h"
#include "base/error.h"
#include "base/watch.h"
#include "plan/planner.h"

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

// One executable's launches, as last recorded in a workspace.
struct Recorded {
  std::weak_ptr<const Plan> plan;
  std::unique_ptr<LaunchPacer> pacer;
  std::unique_ptr<Recording> recording;
  std::vector<uint64_t> identities;  // Of the arena, the inputs and the outputs.
};

struct GpuWorkspace final : Workspace {
  explicit GpuWorkspace(Device& device) : device(device), queue(device.queue()) {}

  const DeviceMemory& at_least(std::shared_ptr<DeviceMemory>& memory, size_t bytes) {
    if (!memory || memory->bytes < bytes) {
      memory.reset();
      memory = device.allocate(bytes);
    }
    return *memory;
  }

  // Where kernels find the caller's tensor: where it lies, or else in a stand-in.
  const DeviceMemory& buffer_for(const Tensor& tensor, size_t position) {
    const DeviceMemory* memory = tensor.device();
    if (memory && &memory->space != &device) {
      fail(Error::Kind::argument, "a tensor lies on {}, but the model runs on {}",
           memory->space.name, device.name);
    }
    if (memory) memory->expect_unmapped();
    if (memory && memory->aligned) return *memory;
    if (stand_ins.size() <= position) stand_ins.resize(position + 1);
    return at_least(stand_ins[position], tensor.bytes());
  }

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
  std::vector<std::shared_ptr<DeviceMemory>> stand_ins;
  std::vector<Recorded> recorded;
  Buffers buffers;
  bool status_is_clear = false;
};

class GpuExecutable final : public Executable {
 public:
  GpuExecutable(Device& device, std::shared_ptr<const Plan> plan, std::vector<CompiledStep> steps)
      : device_(device), plan_(std::move(plan)), steps_(std::move(steps)) {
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
    if (!checks_indices_) return;
    if (const Status status = space.take_status(); status.step > 0) {
      fail(Error::Kind::argument, "{}: index {} is out of range for an axis of {}",
           plain_names(plan_->steps[status.step - 1]), status.index, status.extent);
    }
  }

  Description describe() const override {
    Description description{.launches = std::ssize(steps_)};
    std::set<const Weight*> seen;
    for (const CompiledStep& step : steps_) {
      for (const auto& weight : step.weights) {
        if (seen.insert(weight.get()).second) description.weights.push_back(weight);
      }
      const KernelCode& code = step.written.code;
      description.kernels.push_back(
          {fmt::format("{:03}_{}.{}", step.step, code.name, device_.dialect->extension),
           fmt::format("// Nodes: {}.\n// Groups: {} of {} threads.\n\n{}",
                       plain_names(plan_->steps[step.step]), step.written.groups, code.threads,
                       code.source)});
    }
    return description;
  }

 private:
  void find_buffers(GpuWorkspace& space, const RunArguments& given) const {
    if (checks_indices_) {
      if (!space.status) space.status = device_.allocate(sizeof(Status), true);
      if (!space.status_is_clear) space.take_status();
      space.status_is_clear = false;
    }
    Buffers& buffers = space.buffers;
    buffers.arena = &space.at_least(space.arena, plan_->arena_bytes);
    buffers.status = space.status.get();
    buffers.inputs.clear();
    buffers.outputs.clear();
    size_t position = 0;
    for (const Tensor* input : given.inputs) {
      buffers.inputs.push_back(&space.buffer_for(*input, position++));
    }
    for (const Tensor* output : given.outputs) {
      buffers.outputs.push_back(&space.buffer_for(*output, position++));
    }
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
    std::for_each(buffers.inputs.begin(), buffers.inputs.end(), compare);
    std::for_each(buffers.outputs.begin(), buffers.outputs.end(), compare);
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
    for (size_t i = 0; i < given.inputs.size(); ++i) {
      const Tensor& input = *given.inputs[i];
      const DeviceMemory& buffer = *space.buffers.inputs[i];
      if (input.size() == 0 || input.device() == &buffer) continue;
      if (input.device()) {
        queue.copy(buffer, *input.device(), {input.bytes()});
      } else {
        queue.upload(buffer, input.data(), input.bytes());
      }
    }
    if (given.step_seconds.empty()) {
      recorded.pacer->run(queue, *recorded.recording);
    } else {
      const std::vector<double> seconds = recorded.pacer->time(queue, *recorded.recording);
      for (size_t i = 0; i < steps_.size(); ++i) given.step_seconds[steps_[i].step] += seconds[i];
    }
    for (size_t i = 0; i < given.outputs.size(); ++i) {
      const Tensor& output = *given.outputs[i];
      const DeviceMemory& buffer = *space.buffers.outputs[i];
      if (output.size() == 0 || output.device() == &buffer) continue;
      if (output.device()) {
        queue.copy(*output.device(), buffer, {output.bytes()});
      } else {
        queue.download(output.data(), buffer, output.bytes());
      }
    }
  }

  Device& device_;
  std::shared_ptr<const Plan> plan_;
  std::vector<CompiledStep> steps_;
  bool checks_indices_ = false;
};

}  // namespace

Launch bind(const Plan& plan, const CompiledStep& step, const Buffers& buffers) {
  Launch launch{step.kernel, step.written.groups};
  auto weight = step.weights.begin();
  for (const Parameter& parameter : step.written.parameters) {
    Argument& argument = launch.arguments.emplace_back(nullptr, parameter.number);
    if (parameter.kind == Parameter::Kind::constant) argument.memory = (*weight++)->memory.get();
    if (parameter.kind == Parameter::Kind::status) argument.memory = buffers.status;
    if (parameter.kind != Parameter::Kind::tensor) continue;
    const Place& place = plan.places[parameter.value];
    argument.memory = place.space == Place::Space::input    ? buffers.inputs[place.root]
                      : place.space == Place::Space::output ? buffers.outputs[place.root]
                                                            : buffers.arena;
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
