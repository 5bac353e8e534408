#include "compile/auto_placement.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/poll.h"

namespace rabbet {
namespace {

// A contender is timed until it has had so many runs or so much time: the first result waits for
// it.
constexpr int kMostRuns = 9;
constexpr double kEnoughSeconds = 0.05;
// Bounds the memory of a model whose shapes never repeat.
constexpr size_t kMostResults = 256;
// The round trip of the first is all latency, and of the second mostly bandwidth.
constexpr int64_t kSmallTransfer = 64, kLargeTransfer = 1 << 20;
// Transfers are only estimated, so this much of a GPU's time is always put down to its kernels.
constexpr double kLeastKernelShare = 0.125;

struct NoHost final : Host {
  void run(const Function&, Tensors, const Placer&) override {}
  uint64_t random() override { return 0; }
  StringTable& strings() override { return table; }

  StringTable table;
};

// A graph compiled one way, with tensors of its own.
class Contender {
 public:
  Contender(const Graph& graph, std::span<const Side> sides, const Backends& backends,
            const AutoPlacement::TryOut& compile)
      : workspaces_(backends.size()) {
    const auto outline = std::make_shared<Outline>();
    Subgraph subgraph{graph};
    for (const ValueId id : graph.inputs)
      subgraph.inputs.push_back(outline->add_slot(graph.form(id)));
    for (const ValueId id : graph.outputs)
      subgraph.outputs.push_back(outline->add_slot(graph.form(id)));
    segment = compile(subgraph, sides, outline);
    for (const Type& type : segment->types) {
      if (outline->resident.contains(static_cast<Slot>(slots_.size()))) {
        slots_.push_back(backends[0]->allocate(type));
      } else {
        const Tensor& tensor = slots_.emplace_back(type.dtype, type.shape);
        std::fill_n(static_cast<std::byte*>(tensor.data()), tensor.bytes(), std::byte{});
      }
    }
    for (const Piece& piece : segment->pieces) {
      auto& workspace = workspaces_[piece.backend];
      if (!workspace) workspace = backends[piece.backend]->workspace({});
    }
  }

  // The best of a few runs, after one that warms up.
  double seconds() {
    double best = HUGE_VAL, spent = 0;
    for (int round = 0; round < 2 || (round < kMostRuns && spent < kEnoughSeconds); ++round) {
      const auto start = std::chrono::steady_clock::now();
      for (const Piece& piece : segment->pieces) run(piece, {});
      const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
      best = std::min(best, took.count());
      if (round > 0) spent += took.count();
    }
    return best;
  }

  // Each node's share of `total`, by the times of the steps that have its source node.
  std::vector<double> node_seconds(const Graph& graph, double total) {
    std::map<std::string_view, double> by_name, nodes_named;
    double sum = 1e-12;
    for (const Piece& piece : segment->pieces) {
      std::vector<double> steps(piece.plan->steps.size());
      run(piece, steps);
      for (size_t i = 0; i < steps.size(); ++i) {
        const Names names = names_of(piece.plan->steps[i]);
        for (const auto name : names) by_name[name] += steps[i] / static_cast<double>(names.size());
        sum += steps[i];
      }
    }
    for (const Node& node : graph.nodes) {
      for (const std::string_view name : node.names) ++nodes_named[name];
    }
    std::vector<double> shares(graph.nodes.size());
    for (size_t n = 0; n < shares.size(); ++n) {
      for (const std::string_view name : graph.nodes[n].names) {
        shares[n] += total / sum * by_name[name] / nodes_named[name];
      }
    }
    return shares;
  }

  std::shared_ptr<Segment> segment;

 private:
  void run(const Piece& piece, std::span<double> step_seconds) {
    std::vector<const Tensor*> inputs, outputs;
    for (const Slot slot : piece.inputs) inputs.push_back(&slots_[slot]);
    for (const Slot slot : piece.outputs) outputs.push_back(&slots_[slot]);
    NoHost host;
    piece.executable->run(*workspaces_[piece.backend], {inputs, outputs, host, step_seconds});
  }

  std::vector<Tensor> slots_;
  std::vector<std::unique_ptr<Workspace>> workspaces_;
};

std::vector<Side> all_on(const Graph& graph, Side side) {
  return std::vector(std::max<size_t>(graph.nodes.size(), 1), side);
}

double round_trip(int64_t bytes, const Backends& backends, const AutoPlacement::TryOut& compile) {
  Builder builder;
  const Value x = builder.input({DType::f32, {bytes / 4}});
  const Graph graph = builder.finish({&x, 1});
  return Contender(graph, all_on(graph, Side::accepted), backends, compile).seconds();
}

// The bytes that cross if the side changes just before each node, and after the last.
std::vector<double> live_bytes(const Graph& graph) {
  const size_t count = graph.nodes.size();
  std::vector<int64_t> last_read(graph.values.size(), -1);
  for (size_t n = 0; n < count; ++n) {
    for (const ValueId id : graph.nodes[n].inputs) last_read[id] = static_cast<int64_t>(n);
  }
  for (const ValueId id : graph.outputs) last_read[id] = static_cast<int64_t>(count);
  const std::vector<bool> varying = varying_nodes(graph);
  std::vector<double> bytes(count + 2);
  for (size_t id = 0; id < last_read.size(); ++id) {
    const int32_t producer = graph.values[id].producer;
    const SharedType& type = graph.values[id].type;
    if (graph.values[id].constant || last_read[id] < 0 || (producer >= 0 && !varying[producer]))
      continue;
    bytes[producer + 1] += static_cast<double>(type->bytes());
    bytes[last_read[id] + 1] -= static_cast<double>(type->bytes());
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  bytes.pop_back();
  return bytes;
}

// The shortest path through the nodes in their order, which starts and ends on the CPU.
std::vector<Side> cheapest_sides(std::span<const double> on_gpu, std::span<const double> on_cpu,
                                 std::span<const double> to_cross) {
  double gpu = HUGE_VAL, cpu = 0;
  std::vector<bool> entered(on_gpu.size() + 1), left(entered.size());
  for (size_t n = 0; n < entered.size(); ++n) {
    entered[n] = cpu + to_cross[n] < gpu;
    left[n] = gpu + to_cross[n] < cpu;
    if (entered[n]) gpu = cpu + to_cross[n];
    if (left[n]) cpu = gpu + to_cross[n];
    if (n == on_gpu.size()) break;
    gpu += on_gpu[n];
    cpu += on_cpu[n];
  }
  std::vector<Side> sides(on_gpu.size());
  bool there = left.back();
  for (size_t n = sides.size(); n-- > 0;) {
    sides[n] = there ? Side::accepted : Side::rejected;
    there = there ? !entered[n] : left[n];
  }
  return sides;
}

}  // namespace

AutoPlacement::Result AutoPlacement::run(const Graph& graph, const Backends& backends,
                                         const TryOut& compile) {
  uint64_t key = graph.nodes.size();
  Extent bytes = 0;
  for (const Node& node : graph.nodes) {
    if (!node.names.empty()) key = mix(key, std::hash<std::string_view>()(node.names[0]));
    bytes += graph.form(node.outputs[0]).bytes();
  }
  // The comparisons are guards, so a graph of another size is placed anew.
  for (int64_t most = 1; bytes >= most && most < INT64_MAX / 2; most *= 2) key = mix(key, most);
  const auto lock = lock_watched(mutex_);
  if (const auto known = results_.find(key); known != results_.end()) return known->second;
  Result result = measure(at_present(graph), backends, compile);
  if (results_.size() == kMostResults) results_.clear();
  results_[key] = {result.sides, result.reason};
  return result;
}

AutoPlacement::Result AutoPlacement::measure(const Graph& graph, const Backends& backends,
                                             const TryOut& compile) {
  const std::string gpu = backends[0]->name();
  Result result{all_on(graph, Side::rejected), "auto:"};
  double best = HUGE_VAL;
  const auto enter = [&](const std::vector<Side>& sides, std::string_view where) {
    Contender contender(graph, sides, backends, compile);
    const double seconds = contender.seconds();
    result.reason +=
        fmt::format("{} {:.3g} ms {}", best == HUGE_VAL ? "" : ",", 1e3 * seconds, where);
    if (seconds < best) {
      best = seconds;
      result.sides = sides;
      result.winner = contender.segment;
    }
    return std::pair(std::move(contender), seconds);
  };
  try {
    auto [on_cpu, cpu_seconds] = enter(all_on(graph, Side::rejected), "on cpu");
    if (!transfer_) {
      const double least = round_trip(kSmallTransfer, backends, compile);
      transfer_ = {least / 2, std::max(0.0, round_trip(kLargeTransfer, backends, compile) - least) /
                                  2 / kLargeTransfer};
    }
    std::vector<double> to_cross = live_bytes(graph);
    for (double& each : to_cross) each = transfer_->seconds + each * transfer_->seconds_per_byte;
    const double edges = to_cross.front() + to_cross.back();
    if (cpu_seconds < 2 * transfer_->seconds) {
      result.reason +=
          fmt::format(", {:.3g} ms to reach {} and return", 2e3 * transfer_->seconds, gpu);
      return result;
    }
    auto [on_gpu, gpu_seconds] = enter(all_on(graph, Side::accepted), "on " + gpu);
    const std::vector<Side> sides = cheapest_sides(
        on_gpu.node_seconds(graph, std::max(gpu_seconds - edges, gpu_seconds * kLeastKernelShare)),
        on_cpu.node_seconds(graph, cpu_seconds), to_cross);
    if (std::adjacent_find(sides.begin(), sides.end(), std::not_equal_to()) != sides.end()) {
      enter(sides, "on both");
    }
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::cancelled) throw;
    result.reason +=
        fmt::format("{} a trial failed: {}", best == HUGE_VAL ? "" : ";", error.what());
  }
  return result;
}

}  // namespace rabbet
