// Searches at one capacity after another, for as long as there is time.
#include "plan/packer/problem.h"

namespace rabbet::packing {

Placement place_lowest(const Problem& problem, WorkLimit::Clock::time_point deadline) {
  // Of each search in the first round: some milliseconds.
  constexpr int64_t kFirstWork = 1'000'000;
  // After a miss, one part in so many of the gap is skipped, since it is likely to miss too.
  constexpr int64_t kSkippedParts = 8;
  WorkLimit attempt{.work = kFirstWork, .deadline = deadline};
  int64_t bound = problem.lower_bound();
  Placement best = place_greedily(problem, bound, attempt);
  // Each round tries the bound and then bisects coarsely; it gets more work if it ran out.
  while (bound < best.height && !attempt.spent()) {
    bool ran_out = false;
    for (int64_t low = bound, target = bound; low < best.height;) {
      const Outcome outcome = search(problem, target, attempt, best);
      if (outcome == Outcome::impossible) bound = target + 1;
      if (outcome != Outcome::found) low = target + 1 + (best.height - bound) / kSkippedParts;
      ran_out |= outcome == Outcome::out_of_work;
      target = low + (best.height - 1 - low) / 2;
    }
    if (ran_out) attempt.work *= 2;
  }
  return best;
}

}  // namespace rabbet::packing
