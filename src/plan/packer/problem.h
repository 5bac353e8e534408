// What the packer's solvers share.
#pragma once

#include <chrono>
#include <limits>
#include <vector>

#include "plan/packer/packer.h"

namespace rabbet::packing {

// Time is cut into sections, one for each maximal set of buffers that are live together. So two
// buffers overlap in time if and only if they share a section.
struct Problem {
  // A buffer, as addresses by time.
  struct Rectangle {
    int64_t size;
    int begin, end;  // Sections, half open.
  };

  explicit Problem(std::span<const Buffer> buffers);
  int64_t lower_bound() const;

  std::vector<Rectangle> rectangles;  // One a buffer.
  std::vector<int64_t> load;          // The bytes live in each section.
};

struct Placement {
  std::vector<int64_t> offsets;
  int64_t height = std::numeric_limits<int64_t>::max();
};

// A unit of work takes a few nanoseconds. With no deadline, results repeat exactly.
struct WorkLimit {
  using Clock = std::chrono::steady_clock;

  bool spent() const { return work <= 0 || Clock::now() >= deadline; }

  int64_t work = std::numeric_limits<int64_t>::max();
  Clock::time_point deadline = Clock::time_point::max();
};

// The lowest of some first-fit placements, at least one. Stops early on reaching `goal`.
Placement place_greedily(const Problem& problem, int64_t goal, WorkLimit limit);

enum class Outcome : uint8_t { found, impossible, out_of_work };

// A complete search for a placement no higher than `capacity`. Writes `found` only on success.
Outcome search(const Problem& problem, int64_t capacity, WorkLimit limit, Placement& found);

// The lowest placement that first fit and then the search can find in the time.
Placement place_lowest(const Problem& problem, WorkLimit::Clock::time_point deadline);

}  // namespace rabbet::packing
