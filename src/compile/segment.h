// The compiled form of a function: a chain of segments, each ended by a question to the data.
#pragma once

#include <atomic>
#include <set>

#include "backend/backend.h"

namespace rabbet {

// A position in the table of tensors that one run keeps. The function's inputs come first.
using Slot = int32_t;
using Slots = std::unordered_map<ValueId, Slot>;

// A graph compiled for one backend.
struct Piece {
  size_t backend;  // A position among the compiler's.
  std::shared_ptr<const Plan> plan;
  std::unique_ptr<Executable> executable;
  std::vector<Slot> inputs, outputs;
  int64_t working_bytes;  // Its arena and scratch.
  std::string reason;     // Why it runs there, if there was a choice.
};

// For a first segment, the function and its input types; for any other, the segment before it and
// the answer to its question.
using SegmentKey = std::vector<int64_t>;

struct Segment {
  enum class End : uint8_t {
    need,     // The elements of the one operand choose what follows.
    call,     // `function` runs; its results take the next slots, and their types choose.
    results,  // The operands are the results, in the segment's first slots, which the caller gives.
  } end = End::results;
  std::vector<Slot> operands;
  HostFunction function;
  Names names;  // Of the source nodes that ask.

  SegmentKey key;
  int64_t id = 0;
  std::vector<Piece> pieces;

  // The slots that it fills: first with results of pieces, then with operands that are constant.
  Slot first_slot = 0;
  std::vector<Type> types;
  std::vector<Tensor> constants;
  Slots kept;  // The values that later segments may read.
  std::unordered_map<Slot, size_t>
      resident;  // Those that lie in one backend's own memory, and its position.

  // For each result, the slot whose very memory it may be given, or -1. Empty if none may.
  std::vector<Slot> updated;

  mutable std::atomic<int64_t> last_used = 0;

  Slot next_slot() const { return first_slot + static_cast<Slot>(types.size() + constants.size()); }
  Slot add_slot(const Type& type) {
    types.push_back(type);
    return next_slot() - 1;
  }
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
