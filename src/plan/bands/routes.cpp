#include "plan/bands/routes.h"

#include <algorithm>

#include "base/watch.h"
#include "plan/phases.h"

namespace rabbet {
namespace {

// The sizes of band at which each chain is priced: small ones save memory, and large ones time.
constexpr int64_t kBandPixels[] = {16, 32, 64, 128, 256, 512};
// Prices closer than this differ only by the rounding of their sums.
constexpr double kPriceRounding = 1e-12;
// Bisecting stops once it could save no more than one part in so many of the bytes.
constexpr int64_t kBisectionParts = 256;

}  // namespace

void Routes::survey(const Plan& plan, const RowFlow& flow, bool frugal, bool bands) {
  ending_.resize(plan.steps.size());
  for (int64_t last = 0; last < std::ssize(ending_); ++last) {
    check_watch();
    std::vector<Leg>& legs = ending_[last];
    const size_t known = legs.size();
    legs.push_back(whole_leg(flow, last));
    legs.back().live_bytes -= overwritten_bytes(plan, last);
    const RowFlow::StepLink& sink = flow.links[last];
    int64_t tried_rows = 0;
    for (const int64_t pixels : kBandPixels) {
      if (!bands || sink.granule == 0) break;
      Chain chain(flow, last, pixels);
      if (!chain.grow() || chain.member(last).rows == tried_rows) continue;
      tried_rows = chain.member(last).rows;
      while (chain.grow()) {
        const bool feeds_others = !chain.member(chain.first()).is_sink;
        if (feeds_others && chain.is_closed()) legs.push_back(chain.estimate());
      }
    }
    for (size_t i = known; i < legs.size(); ++i) legs[i].frugal = frugal;
  }
}

// A shortest path over the steps. Of equal routes it keeps whole steps and the usual kernels.
std::optional<Route> Routes::fastest(const Quota& quota) const {
  check_watch();
  const size_t steps = ending_.size();
  std::vector<double> price(steps + 1, std::numeric_limits<double>::infinity());
  std::vector<const Leg*> arrival(steps + 1);
  price[0] = 0;
  for (size_t end = 1; end <= steps; ++end) {
    for (const Leg& leg : ending_[end - 1]) {
      if (leg.live_bytes > quota.live_bytes || (leg.frugal && !quota.frugal) ||
          leg.scratch_bytes > quota.scratch_bytes) {
        continue;
      }
      const double total = price[leg.first] + leg.seconds;
      if (total < price[end] * (1 - kPriceRounding)) {
        price[end] = total;
        arrival[end] = &leg;
      }
    }
  }
  if (steps > 0 && !arrival[steps]) return {};
  Route route;
  for (size_t end = steps; end > 0; end = arrival[end]->first) {
    const Leg& leg = route.legs.emplace_back(*arrival[end]);
    route.seconds += leg.seconds;
    route.scratch_bytes = std::max(route.scratch_bytes, leg.scratch_bytes);
    route.live_bytes = std::max(route.live_bytes, leg.live_bytes);
  }
  std::reverse(route.legs.begin(), route.legs.end());
  return route;
}

std::optional<Route> Routes::leanest(Quota quota, double seconds, int64_t enough) const {
  std::optional<Route> best = fastest(quota);
  if (!best || best->seconds > seconds) return {};
  for (int64_t too_few = enough;
       best->live_bytes - too_few > best->live_bytes / kBisectionParts + 1;) {
    quota.live_bytes = too_few + (best->live_bytes - too_few) / 2;
    std::optional<Route> route = fastest(quota);
    if (route && route->seconds <= seconds) {
      best = std::move(route);
    } else {
      too_few = quota.live_bytes;
    }
  }
  return best;
}

}  // namespace rabbet
