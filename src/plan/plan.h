// A graph with its steps in order and every value in its place.
#pragma once

#include "base/spare.h"
#include "ir/graph.h"
#include "plan/packer/packer.h"

namespace rabbet {

// The work of one kernel. A value that is made and read only inside it is virtual.
struct Stage {
  // A Map with one result, which is the anchor's first operand. Padding applies after it.
  std::optional<Node> prologue;
  // Never a View or a Reshape, Concat or Pad: those are places, and Maps that copy. A Map
  // walks its results' shape, which for a Pad's border is larger than its one operand's.
  Node anchor;
  // A Map that reads the anchor's only result and has its shape.
  std::optional<Node> epilogue;

  // The kernel may be slower in order to need less scratch.
  bool frugal = false;
  // The most result rows (axis 1) in one band; 0 if the stage runs on whole tensors.
  int64_t rows = 0;
};

using Stages = std::vector<Stage>;

// Those of one step. Plans share them.
class StageList {
 public:
  explicit StageList(Stages stages) : size_(stages.size()) {
    const auto all = std::make_shared<const Stages>(std::move(stages));
    first_ = {all, all->data()};
  }
  StageList(const std::shared_ptr<const Stages>& all, size_t only) : first_(all, &(*all)[only]) {}

  size_t size() const { return size_; }
  const Stage* begin() const { return first_.get(); }
  const Stage* end() const { return begin() + size_; }
  const Stage& operator[](size_t i) const { return begin()[i]; }
  const Stage& front() const { return *first_; }
  const Stage& back() const { return end()[-1]; }

 private:
  std::shared_ptr<const Stage> first_;
  size_t size_ = 1;
};

// Rows [first, end) of one stage's results, in one image.
struct Band {
  int64_t stage, first, end;
};

// Some rows of a chain's results, and the bands that make them, in order.
struct Slab {
  std::vector<Band> bands;
  // Fewer, for a lane whose rings are as the slab before left them. It may be empty.
  std::vector<Band> onward;

  const std::vector<Band>& after(bool previous) const {
    return previous && !onward.empty() ? onward : bands;
  }
};

// One stage on whole tensors, or several that run band by band.
struct Step {
  StageList stages;

  // Each slab of each image is a task that waits for no other.
  std::vector<Slab> slabs;
  // So many tasks may run at once. Each has `lane_bytes` of band memory in this one of the buffers.
  int64_t lanes = 0, lane_bytes = 0, buffer = -1;

  // Later steps that run at the same time as this one, and not in their own turn.
  std::vector<int64_t> guests;
  bool is_guest = false;
};

// Where a value lies: element [i...] is `offset + sum of i * strides` elements into its root.
struct Place {
  enum class Space : uint8_t {
    none,      // Virtual or unused.
    constant,  // The backend holds it in whatever form suits it.
    input,     // `root` is a position in the graph's inputs,
    output,    // or in its outputs,
    arena,     // or in the plan's buffers.
    band,      // In the running lane's band memory, `root` bytes in.
  } space = Space::none;
  int64_t root = 0;
  int64_t offset = 0;
  SmallVector<int64_t> strides;
  // In band memory, row y (axis 1) of the current image (axis 0) lies where row y % ring would.
  int64_t ring = 0;
};

struct Spares;

struct Plan {
  Graph graph;  // For the types and constants of its values; the steps hold the nodes.
  std::vector<Place> places;  // One a value.
  std::vector<Step> steps;
  std::vector<Buffer> buffers;  // In the order of their first steps.
  // For each output, the input whose place it is meant to take, or -1. It may be empty.
  Dims replaced;
  int64_t arena_bytes = 0;
  bool varies = false;             // Its draft has others, with other numbers and bands.
  std::shared_ptr<Spares> spares;  // Null if it is to leave nothing behind.
};

// What a dropped plan leaves for the next of its draft. A run pushes all this out of the cache, and
// changing it then touches far less memory than freeing it and making it anew.
struct Spares {
  struct Kernels {
    virtual ~Kernels() = default;
  };
  Spare<Plan> plan;
  Spare<Kernels> kernels;  // As the backend has them.
};

}  // namespace rabbet
