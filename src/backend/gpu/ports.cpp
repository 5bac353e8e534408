#include "backend/gpu/ports.h"

#include <bit>
#include <cstring>

#include "base/error.h"
#include "plan/stage.h"

namespace rabbet::gpu {
namespace {

// CUDA's driver puts a copy of up to 64 KiB straight into its stream of commands.
constexpr int64_t kMostParcelBytes = 64 << 10, kMostPackedBytes = 16 << 10;

bool lies_in(const Tensor& tensor, const DeviceMemory& memory) {
  return tensor.device() && tensor.device()->identity == memory.identity;
}

// The outputs that a kernel reads, as a Scatter does its own result.
std::set<int64_t> outputs_read_back(const Plan& plan) {
  std::set<int64_t> outputs;
  const auto note = [&](ValueId value, const Node&) {
    if (plan.places[value].space == Place::Space::output) outputs.insert(plan.places[value].root);
  };
  for (const Step& step : plan.steps) {
    const Node& anchor = step.stages[0].anchor;
    for_each_operand(step.stages[0], note);
    if (anchor.as<Scatter>()) note(anchor.outputs[0], anchor);
  }
  return outputs;
}

}  // namespace

const DeviceMemory& at_least(Device& device, std::shared_ptr<DeviceMemory>& memory, size_t bytes,
                             bool shared) {
  if (!memory || memory->bytes < bytes) {
    memory.reset();
    memory = device.allocate(bytes, shared);
  }
  return *memory;
}

Ports::Ports(Device& device, const Plan& plan) : device_(device) {
  inputs_.ports.resize(plan.graph.inputs.size());
  for (const int64_t input : updated_inputs(plan)) {
    if (input >= 0) inputs_.ports[input].partner = std::ssize(outputs_.ports);
    outputs_.ports.push_back({input});
  }
  outputs_.on_host = device.limits.writes_to_host;
  inputs_.pack(plan.graph, plan.graph.inputs, {});
  outputs_.pack(plan.graph, plan.graph.outputs,
                outputs_.on_host ? outputs_read_back(plan) : std::set<int64_t>());
}

void Ports::Side::pack(const Graph& graph, const ValueIds& values, const std::set<int64_t>& apart) {
  for (size_t i = 0; i < ports.size(); ++i) {
    const int64_t bytes = round_up(graph.type(values[i]).bytes(), kVectorBytes);
    if (ports[i].partner >= 0 || apart.contains(static_cast<int64_t>(i)) ||
        bytes > kMostPackedBytes || parcel_bytes + bytes > kMostParcelBytes) {
      continue;
    }
    ports[i].offset = parcel_bytes;
    parcel_bytes += bytes;
  }
}

void Ports::check(const Tensor& tensor) const {
  const DeviceMemory* memory = tensor.device();
  if (!memory) return;
  if (&memory->space != &device_) {
    fail(Error::Kind::argument, "a tensor lies on {}, but the model runs on {}", memory->space.name,
         device_.name);
  }
  memory->expect_unmapped();
}

Location Ports::location(const Tensor& tensor, size_t position, const Side& side,
                         StandIns::Side& stand_ins) const {
  if (tensor.device() && tensor.device()->aligned) return {tensor.device()};
  if (const auto offset = side.ports[position].offset; offset && !tensor.device()) {
    stand_ins.parcel.host.resize(side.parcel_bytes);
    // The host's pinned memory takes a millisecond to make, so it grows seldom.
    const size_t room = std::bit_ceil(side.parcel_bytes);
    return {&at_least(device_, stand_ins.parcel.memory, room, side.on_host), *offset};
  }
  if (stand_ins.others.size() <= position) stand_ins.others.resize(position + 1);
  return {&at_least(device_, stand_ins.others[position], tensor.bytes())};
}

void Ports::locate(const RunArguments& given, Buffers& buffers, StandIns& stand_ins) const {
  stand_ins.inputs.parcel.host.clear();
  stand_ins.outputs.parcel.host.clear();
  buffers.inputs.clear();
  buffers.outputs.clear();
  for (size_t i = 0; i < given.outputs.size(); ++i) {
    check(*given.outputs[i]);
    buffers.outputs.push_back(location(*given.outputs[i], i, outputs_, stand_ins.outputs));
  }
  for (size_t i = 0; i < given.inputs.size(); ++i) {
    check(*given.inputs[i]);
    const int64_t output = inputs_.ports[i].partner;
    buffers.inputs.push_back(output >= 0
                                 ? buffers.outputs[output]
                                 : location(*given.inputs[i], i, inputs_, stand_ins.inputs));
  }
}

void Ports::send(Queue& queue, const RunArguments& given, const Buffers& buffers,
                 StandIns& stand_ins) const {
  auto& [parcel, host] = stand_ins.inputs.parcel;
  for (size_t i = 0; i < given.inputs.size(); ++i) {
    const Tensor& input = *given.inputs[i];
    const auto& [memory, offset] = buffers.inputs[i];
    if (lies_in(input, *memory) || input.size() == 0) continue;
    if (memory == parcel.get()) {
      std::memcpy(&host[offset], input.data(), input.bytes());
    } else if (input.device()) {
      queue.copy(*memory, *input.device(), {input.bytes()});
    } else {
      queue.upload(*memory, input.data(), input.bytes());
    }
  }
  if (!host.empty()) queue.upload(*parcel, host.data(), host.size());
}

void Ports::fetch(Queue& queue, const RunArguments& given, const Buffers& buffers,
                  StandIns& stand_ins) const {
  auto& [parcel, host] = stand_ins.outputs.parcel;
  for (size_t i = 0; i < given.outputs.size(); ++i) {
    const Tensor& output = *given.outputs[i];
    const DeviceMemory& memory = *buffers.outputs[i].memory;
    if (lies_in(output, memory) || &memory == parcel.get() || output.size() == 0) continue;
    if (output.device()) {
      queue.copy(*output.device(), memory, {output.bytes()});
    } else {
      queue.download(output.data(), memory, output.bytes());
    }
  }
  if (!host.empty() && !outputs_.on_host) queue.download(host.data(), *parcel, host.size());
}

void Ports::hand_out(const RunArguments& given, const Buffers& buffers,
                     const StandIns& stand_ins) const {
  const auto& [parcel, host] = stand_ins.outputs.parcel;
  if (host.empty()) return;
  const auto* const bytes = outputs_.on_host ? static_cast<std::byte*>(parcel->map()) : host.data();
  for (size_t i = 0; i < given.outputs.size(); ++i) {
    const Tensor& output = *given.outputs[i];
    const auto& [memory, offset] = buffers.outputs[i];
    if (memory == parcel.get() && output.size() > 0) {
      std::memcpy(output.data(), bytes + offset, output.bytes());
    }
  }
}

}  // namespace rabbet::gpu
