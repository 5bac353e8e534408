// Decides which backend runs each node of a part: by pins, by measurement, or by the list's order.
#pragma once

#include <rabbet/rabbet.hpp>

#include "backend/registry.h"
#include "compile/auto_placement.h"
#include "formats/source.h"

namespace rabbet {

constexpr std::string_view kHostCode = "host code";

class Placer {
 public:
  // Appends to a segment the piece that runs a prepared part on one of the engines.
  using AddPiece = std::function<void(Part, size_t engine, Segment&)>;

  Placer(const Options& options, std::span<const OperatorUse> operators);

  void place(Part part, Segment& segment, const AddPiece& add);

  // Those of the list, in order; those that only pins name; and last the one that runs host code.
  std::vector<Engine> engines;

 private:
  struct Job {
    Segment& segment;
    const AddPiece& add;
  };
  // Positions among the engines. What the first refuses goes to the second, and so on.
  using Chain = std::vector<size_t>;

  size_t engine_for(const std::string& name, const BackendOptions& options);
  std::optional<size_t> pin_of(const Node& node) const;
  void place_pinned(Part part, const Job& job);
  void place_measured(Part part, const Job& job);
  void place_sides(const Part& part, std::span<const Side> sides, const std::string& reason,
                   const Job& job);
  void place_on(Part part, std::span<const size_t> chain, const std::string& reason,
                const Job& job);
  void keep_on_devices(Segment& segment, Slot first) const;

  Chain list_;
  std::string first_reason_;
  std::map<std::string, size_t, std::less<>> pins_;  // By a node's name.
  std::optional<Race> race_;
};

}  // namespace rabbet
