#include "plan/packer/packer.h"

#include <algorithm>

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

int64_t pack(std::span<Buffer> buffers, double waste) {
  check_watch();
  const packing::Problem problem(buffers);
  const int64_t bound = problem.lower_bound();
  const int64_t enough = bound + static_cast<int64_t>(static_cast<double>(bound) * waste);
  packing::Placement best = place_greedily(problem, enough, {.work = kBriefWork});
  if (best.height > enough) search(problem, enough, {.work = kBriefWork}, best);
  for (const int64_t parts : kWasteParts) {
    check_watch();
    const int64_t goal = std::max(enough, bound + bound / parts);
    if (best.height > goal) search(problem, goal, {.work = kLongWork}, best);
  }
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i].offset = best.offsets[i];
  return best.height;
}

Stacked stack(std::span<Buffer> buffers, std::span<const int32_t> order) {
  int64_t steps = 0;
  for (const Buffer& buffer : buffers) steps = std::max(steps, buffer.last + 1);
  std::vector<Stacked> at(steps);
  Stacked most{};
  for (const int32_t i : order) {
    Buffer& buffer = buffers[i];
    const std::span life = std::span(at).subspan(buffer.first, buffer.last + 1 - buffer.first);
    buffer.offset = std::ranges::max(life, {}, &Stacked::height).height;
    for (Stacked& step : life) {
      step = {buffer.offset + buffer.size, step.bound + buffer.size};
      most = {std::max(most.height, step.height), std::max(most.bound, step.bound)};
    }
  }
  return most;
}

}  // namespace rabbet
