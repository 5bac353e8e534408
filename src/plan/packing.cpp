#include "plan/packing.h"

#include "plan/packing_problem.h"

namespace rabbet {

int64_t lower_bound(std::span<const Buffer> buffers) {
  return packing::Problem(buffers).lower_bound();
}

int64_t pack(std::span<Buffer> buffers) {
  const packing::Problem problem(buffers);
  const packing::Placement best = place_greedily(problem, problem.lower_bound(), {.work = 300'000});
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i].offset = best.offsets[i];
  return best.height;
}

}  // namespace rabbet
