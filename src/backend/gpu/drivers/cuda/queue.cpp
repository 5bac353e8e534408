#include "backend/gpu/drivers/cuda/queue.h"

namespace rabbet::gpu::cuda {
namespace {

std::unique_ptr<TensorMap> describe(const BoxSource& source, Address buffer) {
  constexpr int kTwoBytes = 1, kSwizzle128 = 3, kPromote128 = 2, kMostAxes = 5;
  uint64_t extents[kMostAxes]{}, pitches[kMostAxes]{};
  uint32_t box[kMostAxes]{}, steps[kMostAxes]{};
  int firsts[kMostAxes]{}, lasts[kMostAxes]{};
  unsigned rank = 0;
  for (const BoxSource::Axis& axis : source.axes) {
    extents[rank] = axis.extent;
    pitches[rank] = axis.pitch;
    box[rank] = axis.box;
    steps[rank] = axis.step;
    firsts[rank] = static_cast<int>(axis.first);
    lasts[rank++] = static_cast<int>(axis.last);
  }
  if (!cu().TensorMapEncodeTiled || !cu().TensorMapEncodeIm2col)
    fail(Error::Kind::device, "CUDA's driver cannot describe tensors to the copy engine");
  auto map = std::make_unique<TensorMap>();
  const Address start = buffer + source.offset;
  check(source.windows > 0
            ? cu().TensorMapEncodeIm2col(map.get(), kTwoBytes, rank, start, extents, pitches + 1,
                                         firsts + 1, lasts + 1, box[0], source.windows, steps, 0,
                                         kSwizzle128, kPromote128, 0)
            : cu().TensorMapEncodeTiled(map.get(), kTwoBytes, rank, start, extents, pitches + 1,
                                        box, steps, 0, kSwizzle128, kPromote128, 0),
        "describing a tensor");
  return map;
}

// A launch in the driver's form. Each argument has a word, whose low bytes hold a number.
class DriverLaunch {
 public:
  explicit DriverLaunch(const Launch& launch) {
    for (const Argument& argument : launch.arguments) {
      words_.push_back(argument.memory ? argument.memory->identity : argument.number);
    }
    for (size_t i = 0; i < words_.size(); ++i) {
      const std::optional<BoxSource>& boxes = launch.arguments[i].boxes;
      pointers_.push_back(boxes ? maps_.emplace_back(describe(*boxes, words_[i]))->words
                                : &words_[i]);
    }
    const auto& kernel = static_cast<const CudaKernel&>(*launch.kernel);
    parameters = {kernel.function,
                  {static_cast<unsigned>(launch.groups), 1, 1},
                  {kernel.threads, 1, 1},
                  kernel.dynamic_bytes,
                  pointers_.data()};
  }
  DriverLaunch(DriverLaunch&&) = default;
  DriverLaunch& operator=(DriverLaunch&&) = default;

  KernelNode parameters;

 private:
  std::vector<uint64_t> words_;
  std::vector<std::unique_ptr<TensorMap>> maps_;
  std::vector<void*> pointers_;
};

class GraphRecording final : public Recording {
 public:
  GraphRecording(Handle context, Handle stream, std::span<const Launch> launches, const Edge& edge)
      : context_(context),
        stream_(stream),
        graph_(create("making a graph", {context, cu().GraphDestroy}, cu().GraphCreate, 0)),
        handles_(launches.size()) {
    const InContext current(context_);
    nodes_ = std::vector<DriverLaunch>(launches.begin(), launches.end());
    for (size_t i = 0; i < nodes_.size(); ++i) {
      check(cu().GraphAddKernelNode(&handles_[i], graph_.get(), nullptr, 0, &nodes_[i].parameters),
            "adding a kernel to a graph");
      if (i == 0) continue;
      check(cu().GraphAddDependencies(graph_.get(), &handles_[i - 1], &handles_[i], &edge, 1),
            "ordering a graph");
    }
    instance_ = create("instantiating a graph", {context, cu().GraphExecDestroy},
                       cu().GraphInstantiateWithFlags, graph_.get(), 0);
  }

  void update(size_t position, const Launch& launch) override {
    const InContext current(context_);
    nodes_[position] = DriverLaunch(launch);
    check(cu().GraphExecKernelNodeSetParams(instance_.get(), handles_[position],
                                            &nodes_[position].parameters),
          "updating a graph");
  }

  void replay() override {
    const InContext current(context_);
    check(cu().GraphLaunch(instance_.get(), stream_), "launching a graph");
  }

  void launch(size_t position, int64_t /*first*/, int64_t /*groups*/) override {
    const InContext current(context_);
    enqueue(nodes_[position].parameters);
  }

  std::vector<double> time() override {
    const InContext current(context_);
    std::vector<Owned> events;
    while (events.size() <= nodes_.size()) {
      events.push_back(create("timing", {context_, cu().EventDestroy}, cu().EventCreate, 0));
    }
    check(cu().EventRecord(events[0].get(), stream_), "timing");
    for (size_t i = 0; i < nodes_.size(); ++i) {
      enqueue(nodes_[i].parameters);
      check(cu().EventRecord(events[i + 1].get(), stream_), "timing");
    }
    check(cu().StreamSynchronize(stream_), "running kernels");
    std::vector<double> seconds;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      float milliseconds = 0;
      check(cu().EventElapsedTime(&milliseconds, events[i].get(), events[i + 1].get()), "timing");
      seconds.push_back(1e-3 * milliseconds);
    }
    return seconds;
  }

 private:
  void enqueue(const KernelNode& node) const {
    check(cu().LaunchKernel(node.function, node.grid[0], 1, 1, node.block[0], 1, 1,
                            node.shared_bytes, stream_, node.arguments, nullptr),
          "launching a kernel");
  }

  Handle context_, stream_;
  Owned graph_, instance_;
  std::vector<DriverLaunch> nodes_;
  std::vector<Handle> handles_;
};

// A blocking stream: it waits for the legacy default stream, on which callers hand tensors over.
class Stream final : public Queue {
 public:
  Stream(Handle context, const Edge& edge)
      : context_(context),
        edge_(edge),
        stream_(create("making a stream", {context, cu().StreamDestroy}, cu().StreamCreate, 0)) {}

  void upload(const DeviceMemory& to, const void* from, size_t bytes, size_t at) override {
    transfer(to.identity + at, reinterpret_cast<Address>(from), bytes);
  }
  void download(void* to, const DeviceMemory& from, size_t bytes) override {
    transfer(reinterpret_cast<Address>(to), from.identity, bytes);
  }
  void copy(const DeviceMemory& to, const DeviceMemory& from, ByteCopy part) override {
    transfer(to.identity + part.to, from.identity + part.from, part.bytes);
  }
  std::unique_ptr<Recording> record(std::span<const Launch> launches) override {
    return std::make_unique<GraphRecording>(context_, stream_.get(), launches, edge_);
  }
  void finish() override {
    const InContext current(context_);
    check(cu().StreamSynchronize(stream_.get()), "running kernels");
  }

 private:
  void transfer(Address to, Address from, size_t bytes) {
    const InContext current(context_);
    check(cu().MemcpyAsync(to, from, bytes, stream_.get()), "copying a tensor");
  }

  Handle context_;
  Edge edge_;
  Owned stream_;
};

}  // namespace

std::unique_ptr<Queue> make_queue(Handle context, bool dependent_launch) {
  return std::make_unique<Stream>(context, dependent_launch ? kDependentLaunch : Edge{});
}

}  // namespace rabbet::gpu::cuda
