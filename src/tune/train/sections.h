// Cuts a forward graph into sections, so that a step keeps less. Of each section but the last, only
// the results are kept, and the rest is computed again when its gradients are due. A section may
// also take its batch in parts, one after another.
#pragma once

#include "ir/graph.h"

namespace rabbet::tune {

struct Section {
  size_t first, end;  // Its nodes.
  int64_t parts = 1;
};

// What is known of each value of a graph as Forward makes it.
struct Flow {
  Flow(const Graph& graph, size_t weights);

  // True if, in a section of so many parts, the node works on one part at a time.
  bool is_cut(const Node& node, int64_t parts) const;

  const Graph& graph;
  std::vector<bool> from_data;     // It follows from the model's inputs or the target.
  std::vector<bool> varies;        // It follows from the weights, by slopes.
  std::vector<size_t> last_reads;  // For an output, past the last node.
};

// Those that compute least again and are estimated to need at most so many bytes, or else as few
// as can be had at a fair cost in time.
std::vector<Section> choose_sections(const Flow& flow, int64_t bytes);

}  // namespace rabbet::tune
