#include "plan/packer/packer.h"

#include "base/watch.h"
#include "plan/packer/problem.h"

namespace rabbet {

int64_t lower_bound(std::span<const Buffer> buffers) {
  return packing::Problem(buffers).lower_bound();
}

int64_t pack(std::span<Buffer> buffers) {
  check_watch();
  const packing::Problem problem(buffers);
  const int64_t bound = problem.lower_bound();
  packing::Placement best = place_greedily(problem, bound, {.work = 100'000});
  // A brief try for the bound itself, then longer ones for as long as the waste is over 2%.
  if (best.height > bound) search(problem, bound, {.work = 100'000}, best);
  for (const int64_t slack : {bound / 51, bound / 10}) {
    check_watch();
    if (best.height > bound + slack) search(problem, bound + slack, {.work = 5'000'000}, best);
  }
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i].offset = best.offsets[i];
  return best.height;
}

}  // namespace rabbet
