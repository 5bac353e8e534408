// Decides which backend runs each node of a subgraph: by pins, by measurement, or by the list's
// order.
#pragma once

#include <rabbet/rabbet.hpp>

#include "backend/registry.h"
#include "compile/auto_placement.h"
#include "formats/source.h"

namespace rabbet {

constexpr std::string_view kHostCode = "host code";

class Partitioner {
 public:
  // Appends to an outline the piece that runs a prepared subgraph on one of the backends.
  using AddPiece = std::function<void(Subgraph, size_t backend, Outline&)>;

  Partitioner(const Options& options, std::span<const OperatorUse> operators);

  // While its result lives, compiling the outline makes no kernel or weight that a trial has made.
  std::shared_ptr<const void> place(Subgraph subgraph, Outline& outline, const AddPiece& add,
                                    const AutoPlacement::Compile& compile);

  // Those of the list, in order; those that only pins name; and last the one that runs host code.
  Backends backends;
  // True if all but host code runs on the first.
  bool is_on_one_backend() const { return list_.size() == 2 && pins_.empty(); }

 private:
  struct Destination {
    Outline& outline;
    const AddPiece& add;
    const AutoPlacement::Compile& compile;
    std::vector<std::shared_ptr<const Segment>>& winners;
  };
  // Positions among the backends. What the first refuses goes to the second, and so on.
  using Fallbacks = std::vector<size_t>;

  size_t backend_named(const std::string& name, const BackendOptions& options);
  std::optional<size_t> pin_of(const Node& node) const;
  void place_pinned(Subgraph subgraph, const Destination& to);
  void place_measured(Subgraph subgraph, const Destination& to);
  void place_sides(const Subgraph& subgraph, std::span<const Side> sides, const std::string& reason,
                   const Destination& to);
  void place_on(Subgraph subgraph, std::span<const size_t> fallbacks, const std::string& reason,
                const Destination& to);
  void keep_on_devices(Outline& outline, Slot first) const;

  Fallbacks list_;
  std::string first_reason_;
  std::map<std::string, size_t, std::less<>> pins_;  // By a node's name.
  std::optional<AutoPlacement> auto_placement_;
};

}  // namespace rabbet
