// Where kernels find a run's inputs and outputs, and the copies that bring them there and back.
#pragma once

#include <set>

#include "backend/backend.h"
#include "backend/gpu/drivers/device.h"

namespace rabbet::gpu {

struct Location {
  const DeviceMemory* memory = nullptr;
  size_t offset = 0;  // In bytes.
};

// The buffers of one run.
struct Buffers {
  const DeviceMemory *arena = nullptr, *status = nullptr;
  std::vector<Location> inputs, outputs;
};

// A workspace's memory for the tensors that kernels cannot use where they lie.
struct StandIns {
  // Small host tensors travel together, since a copy costs more to start than to make.
  struct Parcel {
    std::shared_ptr<DeviceMemory> memory;
    std::vector<std::byte> host;
  };
  struct Side {
    Parcel parcel;
    std::vector<std::shared_ptr<DeviceMemory>> others;
  };
  Side inputs, outputs;
};

const DeviceMemory& at_least(Device& device, std::shared_ptr<DeviceMemory>& memory, size_t bytes,
                             bool shared = false);

// An input of `updated_inputs` shares its output's buffer, so that kernels write it in place.
class Ports {
 public:
  Ports(Device& device, const Plan& plan);

  // The four steps of a run. Kernels go between `send` and `fetch`, and the queue has to finish
  // before `hand_out`.
  void locate(const RunArguments& given, Buffers& buffers, StandIns& stand_ins) const;
  void send(Queue& queue, const RunArguments& given, const Buffers& buffers,
            StandIns& stand_ins) const;
  void fetch(Queue& queue, const RunArguments& given, const Buffers& buffers,
             StandIns& stand_ins) const;
  void hand_out(const RunArguments& given, const Buffers& buffers, const StandIns& stand_ins) const;

 private:
  struct Port {
    int64_t partner = -1;          // The output of an updated input, and the reverse.
    std::optional<size_t> offset;  // Its room in the parcel.
  };
  struct Side {
    std::vector<Port> ports;
    size_t parcel_bytes = 0;
    bool on_host = false;  // Kernels write the parcel in the host's memory, which saves its copy.

    void pack(const Graph& graph, const ValueIds& values, const std::set<int64_t>& apart);
  };

  void check(const Tensor& tensor) const;
  Location location(const Tensor& tensor, size_t position, const Side& side,
                    StandIns::Side& stand_ins) const;

  Device& device_;
  Side inputs_, outputs_;
};

}  // namespace rabbet::gpu
