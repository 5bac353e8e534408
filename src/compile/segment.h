// The compiled form of a function: a chain of segments, each ended by a question to the data.
#pragma once

#include <set>

#include "backend/backend.h"
#include "compile/outline.h"

namespace rabbet {

// One of an outline's pieces, compiled.
struct Piece {
  size_t backend;
  std::span<const Slot> inputs, outputs;
  std::string_view reason;
  std::shared_ptr<const Plan> plan;
  std::shared_ptr<const Executable> executable;
  int64_t working_bytes;  // Its arena and scratch.
};

// An outline at one set of shapes.
struct Segment {
  std::shared_ptr<const Outline> outline;
  Dims values;  // Of the formulas that its outline keeps.
  std::vector<Tensor> presets;
  std::vector<Type> types;
  std::vector<Piece> pieces;
  // For each result, the slot whose very memory it may be given, or -1. Empty if none may.
  std::vector<Slot> updated;

  int64_t id = 0;
  mutable std::atomic<int64_t> last_used = 0;
};

// What a run takes that its segments do not show: only running its host code can tell.
struct HostUse {
  struct Each {
    int64_t result_bytes = 0;
    int64_t working_bytes = 0;  // At most, beside the results; with the arenas of a loop's body.
  };
  std::vector<Each> calls;                          // One for each segment that ends in a call.
  std::set<std::shared_ptr<const Weight>> weights;  // Of the bodies.
};

using Path = std::span<const std::shared_ptr<const Segment>>;

}  // namespace rabbet
