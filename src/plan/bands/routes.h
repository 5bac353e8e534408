// Trades time against memory: a route is a sequence of legs that covers all of a plan's steps.
#pragma once

#include <limits>

#include "plan/bands/chain.h"

namespace rabbet {

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

struct Route {
  std::vector<Leg> legs;
  double seconds = 0;
  int64_t scratch_bytes = 0, live_bytes = 0;  // The most of any leg.
};

// What a route may use.
struct Quota {
  int64_t live_bytes = kNoLimit, scratch_bytes = kNoLimit;
  bool frugal = false;
};

class Routes {
 public:
  // Adds each step's whole leg and, with `bands`, each chain.
  void survey(const Plan& plan, const RowFlow& flow, bool frugal, bool bands);

  std::optional<Route> fastest(const Quota& quota) const;
  // The route with fewest live bytes, down to `enough`, among those that take at most `seconds`.
  std::optional<Route> leanest(Quota quota, double seconds, int64_t enough = 0) const;

 private:
  std::vector<std::vector<Leg>> ending_;  // By last step.
};

}  // namespace rabbet
