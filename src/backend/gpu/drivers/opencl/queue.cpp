#include "backend/gpu/drivers/opencl/queue.h"
#include "base/poll.h"
#include "base/scope_exit.h"

namespace rabbet::gpu::opencl {
namespace {

cl_mem buffer_of(const DeviceMemory& memory) {
  return static_cast<const OpenClMemory&>(memory).buffer.get();
}

class InOrderQueue final : public Queue {
 public:
  InOrderQueue(cl_context context, cl_device_id device, std::mutex* running)
      : context(context), device(device), running(running), queue(command_queue(context, device)) {}

  void upload(const DeviceMemory& to, const void* from, size_t bytes, size_t at) override {
    check(cl().EnqueueWriteBuffer(queue.get(), buffer_of(to), CL_FALSE, at, bytes, from, 0, nullptr,
                                  nullptr),
          "copying to the device");
  }
  void download(void* to, const DeviceMemory& from, size_t bytes) override {
    check(cl().EnqueueReadBuffer(queue.get(), buffer_of(from), CL_FALSE, 0, bytes, to, 0, nullptr,
                                 nullptr),
          "copying from the device");
  }
  void copy(const DeviceMemory& to, const DeviceMemory& from, ByteCopy part) override {
    check(cl().EnqueueCopyBuffer(queue.get(), buffer_of(from), buffer_of(to), part.from, part.to,
                                 part.bytes, 0, nullptr, nullptr),
          "copying on the device");
  }
  std::unique_ptr<Recording> record(std::span<const Launch> launches) override;
  void finish() override { check(cl().Finish(queue.get()), "running kernels"); }

  std::unique_lock<std::mutex> take_turn() const {
    cl();  // The child of a fork fails here, before a lock that its parent held.
    return running ? lock_watched(*running) : std::unique_lock<std::mutex>();
  }

  cl_context context;
  cl_device_id device;
  std::mutex* running;
  Owned<cl_command_queue> queue;
};

// Each launch has a kernel object of its own, so arguments are set once and threads share none.
class KernelList final : public Recording {
 public:
  KernelList(InOrderQueue& queue, std::span<const Launch> launches) : queue_(queue) {
    for (const Launch& launch : launches) {
      const auto& program = static_cast<const OpenClKernel&>(*launch.kernel);
      kernels_.push_back({program.instance(), launch.groups * program.threads, program.threads});
      KernelList::update(kernels_.size() - 1, launch);
    }
  }

  void update(size_t position, const Launch& launch) override {
    cl_kernel kernel = kernels_[position].kernel.get();
    cl_uint index = 0;
    for (const Argument& argument : launch.arguments) {
      const cl_mem buffer = argument.memory ? buffer_of(*argument.memory) : nullptr;
      check(buffer
                ? cl().SetKernelArg(kernel, index, sizeof(void*), static_cast<const void*>(&buffer))
                : cl().SetKernelArg(kernel, index, sizeof argument.number, &argument.number),
            "setting a kernel's arguments");
      ++index;
    }
  }

  void replay() override {
    const auto turn = queue_.take_turn();
    for (const BoundKernel& bound : kernels_) enqueue(queue_.queue.get(), bound, nullptr);
    if (turn) queue_.finish();
  }

  void launch(size_t position, int64_t first, int64_t groups) override {
    const BoundKernel& bound = kernels_[position];
    const size_t offset = first, threads = groups * bound.group_threads;
    const auto turn = queue_.take_turn();
    check(cl().EnqueueNDRangeKernel(queue_.queue.get(), bound.kernel.get(), 1, &offset, &threads,
                                    &bound.group_threads, 0, nullptr, nullptr),
          "launching a kernel");
    if (turn) queue_.finish();
  }

  std::vector<double> time() override {
    queue_.finish();
    const auto turn = queue_.take_turn();
    const auto timed = command_queue(queue_.context, queue_.device, CL_QUEUE_PROFILING_ENABLE);
    // Also after a failure, no kernel may outlast the call.
    const ScopeExit drain([&] { cl().Finish(timed.get()); });
    std::vector<Owned<cl_event>> events;
    for (const BoundKernel& bound : kernels_) {
      cl_event event = nullptr;
      enqueue(timed.get(), bound, &event);
      events.emplace_back(event);
    }
    check(cl().Finish(timed.get()), "running kernels");
    std::vector<double> seconds;
    for (const Owned<cl_event>& event : events) {
      const auto moment = [&](cl_profiling_info which) {
        cl_ulong time = 0;
        check(cl().GetEventProfilingInfo(event.get(), which, sizeof time, &time, nullptr),
              "timing");
        return time;
      };
      const cl_ulong span = moment(CL_PROFILING_COMMAND_END) - moment(CL_PROFILING_COMMAND_START);
      seconds.push_back(1e-9 * static_cast<double>(span));
    }
    return seconds;
  }

 private:
  struct BoundKernel {
    Owned<cl_kernel> kernel;
    size_t threads, group_threads;
  };

  static void enqueue(cl_command_queue queue, const BoundKernel& bound, cl_event* event) {
    check(cl().EnqueueNDRangeKernel(queue, bound.kernel.get(), 1, nullptr, &bound.threads,
                                    &bound.group_threads, 0, nullptr, event),
          "launching a kernel");
  }

  InOrderQueue& queue_;
  std::vector<BoundKernel> kernels_;
};

std::unique_ptr<Recording> InOrderQueue::record(std::span<const Launch> launches) {
  return std::make_unique<KernelList>(*this, launches);
}

}  // namespace

OpenClMemory::OpenClMemory(Device& device, size_t bytes, cl_mem buffer, cl_command_queue mapper)
    : DeviceMemory(device, bytes), buffer(buffer), mapper_(mapper) {
  // A driver reuses handles, so they cannot tell buffers apart.
  static std::atomic<uint64_t> made = 0;
  identity = ++made;
}

void* OpenClMemory::map() {
  return create("mapping a buffer", cl().EnqueueMapBuffer, mapper_, buffer.get(), CL_TRUE,
                CL_MAP_READ | CL_MAP_WRITE, 0, std::max<size_t>(bytes, 1), 0, nullptr, nullptr);
}

void OpenClMemory::unmap(void* host) {
  check(cl().EnqueueUnmapMemObject(mapper_, buffer.get(), host, 0, nullptr, nullptr),
        "unmapping a buffer");
  check(cl().Finish(mapper_), "unmapping a buffer");
}

Owned<cl_kernel> OpenClKernel::instance() const {
  return Owned<cl_kernel>(
      create("making a kernel", cl().CreateKernel, program.get(), name.c_str()));
}

Owned<cl_command_queue> command_queue(cl_context context, cl_device_id device,
                                      cl_command_queue_properties properties) {
  return Owned<cl_command_queue>(
      create("making a queue", cl().CreateCommandQueue, context, device, properties));
}

std::unique_ptr<Queue> make_queue(cl_context context, cl_device_id device, std::mutex* running) {
  return std::make_unique<InOrderQueue>(context, device, running);
}

}  // namespace rabbet::gpu::opencl
