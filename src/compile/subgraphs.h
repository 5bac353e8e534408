// Cuts graphs into subgraphs that hand values to each other through slots.
#pragma once

#include "compile/outline.h"

namespace rabbet {

struct Subgraph {
  Graph graph;
  std::vector<Slot> inputs, outputs;
};

// The subgraph that computes `values` from those that are `known`. Its `outputs` are left to the
// caller.
Subgraph cut(const Graph& graph, const Slots& known, std::span<const ValueId> values);

// The derived values that computing `values` reads, and that are not `known`.
std::vector<ValueId> derived_sources(const Graph& graph, const Slots& known,
                                     std::span<const ValueId> values);

// What to keep of the work that `asked` takes, so that `live` needs none of it done again.
std::vector<ValueId> worth_keeping(const Graph& graph, const Slots& known,
                                   std::span<const ValueId> asked, std::span<const ValueId> live);

enum class Side : uint8_t { accepted, rejected, either };

// Whether each node depends on more than constants.
std::vector<bool> varying_nodes(const Graph& graph);

// The fewest consecutive subgraphs whose nodes are all on one side. Values that cross between them
// get new slots of `outline`. On the side `on_device`, a value has a slot of its own for that
// side's readers, so that it need not come back from the host.
std::vector<std::pair<Side, Subgraph>> split(const Subgraph& whole, std::span<const Side> sides,
                                             Outline& outline, Side on_device = Side::either);

}  // namespace rabbet
