#include "plan/packer/packer.h"

#include "base/watch.h"
#include "plan/packer/problem.h"

namespace rabbet {
namespace {

// First fit reaches the bound on most networks, so it and a search for the bound itself are brief.
constexpr int64_t kBriefWork = 100'000;
// Waste of over one part in so many of the bound is worth a long search: 2%, or failing that 10%.
constexpr int64_t kWasteParts[] = {51, 10};
constexpr int64_t kLongWork = 5'000'000;

}  // namespace

int64_t lower_bound(std::span<const Buffer> buffers) {
  return packing::Problem(buffers).lower_bound();
}

int64_t pack(std::span<Buffer> buffers) {
  check_watch();
  const packing::Problem problem(buffers);
  const int64_t bound = problem.lower_bound();
  packing::Placement best = place_greedily(problem, bound, {.work = kBriefWork});
  if (best.height > bound) search(problem, bound, {.work = kBriefWork}, best);
  for (const int64_t parts : kWasteParts) {
    check_watch();
    const int64_t goal = bound + bound / parts;
    if (best.height > goal) search(problem, goal, {.work = kLongWork}, best);
  }
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i].offset = best.offsets[i];
  return best.height;
}

}  // namespace rabbet
