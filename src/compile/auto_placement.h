// The backend "auto": times a graph on a GPU, on the CPU, and shared between them.
#pragma once

#include "backend/registry.h"
#include "base/fork_mutex.h"
#include "compile/segment.h"
#include "compile/subgraphs.h"

namespace rabbet {

class AutoPlacement {
 public:
  // For an outline in which nothing varies.
  using Compile = std::function<std::shared_ptr<Segment>(const std::shared_ptr<Outline>&)>;
  // One side for each node, and at least one: accepted is the GPU, and rejected the CPU.
  using TryOut = std::function<std::shared_ptr<Segment>(const Subgraph&, std::span<const Side>,
                                                        const std::shared_ptr<Outline>&)>;
  struct Result {
    std::vector<Side> sides;
    std::string reason;
    // While it lives, compiling the winner again makes no new kernels or weights.
    std::shared_ptr<const Segment> winner;
  };

  // The graph has no host code, and runs on zeros. A graph of the same nodes and about the same
  // size as an earlier one gets that one's result.
  Result run(const Graph& graph, const Backends& backends, const TryOut& compile);

 private:
  // Of a copy between the host and the GPU.
  struct Transfer {
    double seconds, seconds_per_byte;
  };
  Result measure(const Graph& graph, const Backends& backends, const TryOut& compile);

  // Trials would disturb each other's times.
  ForkMutex mutex_{ForkMutex::Fork::passes};
  std::optional<Transfer> transfer_;
  std::unordered_map<uint64_t, Result> results_;
};

}  // namespace rabbet
