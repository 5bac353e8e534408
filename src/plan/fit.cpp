// Picks a route for the options' limit and rewrites the plan along it.
#include <algorithm>

#include "plan/phases.h"
#include "plan/routes.h"

namespace rabbet {
namespace {

// By default, memory is saved down to this much wherever that costs next to no time.
constexpr int64_t kSmallArena = 1 << 20;
constexpr double kDefaultSlack = 1.01;
// No plan is offered that would take longer than this, against the fastest.
constexpr double kLeastSlack = 1.15;

Plan packed(Plan plan, bool alias) {
  if (alias) {
    overwrite_operands(plan);
    set_lifetimes(plan);
  }
  for (Buffer& buffer : plan.buffers) buffer.size = round_up(buffer.size, kAlignment);
  plan.arena_bytes = pack(plan.buffers);
  return plan;
}

bool has_adjacent_row_users(const Plan& plan, const Target& target) {
  const auto uses_rows = [&](const Step& step) {
    return plan.graph.shape(tail_of(step.stages[0]).outputs[0]).size() >= 4 &&
           target.row_use(plan.graph, step.stages[0]);
  };
  return std::adjacent_find(plan.steps.begin(), plan.steps.end(), [&](auto& a, auto& b) {
           return uses_rows(a) && uses_rows(b);
         }) != plan.steps.end();
}

// Makes one step of a chain's. `homes` learns where each of its rings lies.
Step band_step(Plan& plan, const Flow& flow, const Run& run, std::vector<Place>& homes) {
  Chain chain(flow, run.last, run.pixels);
  while (chain.first() > run.first) chain.grow();
  Schedule bands = schedule(flow, chain);
  Step step{.slabs = std::move(bands.slabs), .lanes = chain.lanes()};
  for (int64_t i = run.first; i <= run.last; ++i) {
    step.stages.push_back(std::move(plan.steps[i].stages[0]));
    step.stages.back().rows = chain.member(i).rows;
  }
  for (const auto& [root, rows] : bands.rings) {
    homes[root] = {.space = Place::Space::band, .root = step.lane_bytes, .ring = rows};
    step.lane_bytes += round_up(rows * flow.roots[root].row_bytes(), kAlignment);
  }
  step.buffer = std::ssize(plan.buffers);
  plan.buffers.push_back({.size = step.lanes * step.lane_bytes});
  return step;
}

class Fitter {
 public:
  Fitter(Plan plan, const Target& target, const PlanOptions& options)
      : plan_(std::move(plan)), target_(target), options_(options), flow_(plan_, target) {
    routes_.survey(plan_, flow_, false, options.fuse && options.alias);
    seconds_ = routes_.fastest({})->cost.seconds;
  }

  Plan run() {
    if (options_.least_memory) return follow(leanest(), plan_);
    const Route usual = *routes_.leanest({}, seconds_ * kDefaultSlack, kSmallArena);
    if (options_.memory_limit == 0) return follow(usual, std::move(plan_));
    Plan plan = follow(usual, plan_);
    const std::optional<int64_t> bytes = total_bytes(plan);
    return !bytes || *bytes <= options_.memory_limit ? plan : squeezed(std::move(plan), *bytes);
  }

 private:
  int64_t scratch_of(const Route& route) const { return flow_.threads * route.cost.scratch_bytes; }
  int64_t bytes_of(const Route& route) const {
    return route.cost.weight_bytes + route.live_bytes + scratch_of(route);
  }

  std::optional<int64_t> total_bytes(const Plan& plan) const {
    const std::optional<int64_t> rest = target_.measure(plan);
    return rest ? std::optional(options_.held_bytes + plan.arena_bytes + *rest) : rest;
  }

  // For a limit that the usual plan, of so many bytes, is over.
  Plan squeezed(Plan least, int64_t least_bytes) {
    const Route lean = leanest();
    const Route light = *routes_.fastest({lean.live_bytes, lean.cost.scratch_bytes, true, 1});
    int64_t error = 0;  // Of a route's estimate of all bytes.
    for (const Route* route : {&lean, &light}) {
      Plan plan = follow(*route, plan_);
      const int64_t bytes = *total_bytes(plan);
      error = bytes - bytes_of(*route);
      if (bytes >= least_bytes) continue;
      least = std::move(plan);
      least_bytes = bytes;
    }
    if (options_.held_bytes == 0) check_limit(options_, least_bytes);
    for (int attempt = 0; attempt < 5 && least_bytes <= options_.memory_limit; ++attempt) {
      const std::optional<Route> route = fastest_within(options_.memory_limit - error);
      if (!route) break;
      Plan plan = follow(*route, plan_);
      const int64_t bytes = *total_bytes(plan);
      if (bytes <= options_.memory_limit) return plan;
      error = bytes - bytes_of(*route);
    }
    return least;
  }

  // The least arena plus scratch. From here on, routes may use frugal kernels.
  Route leanest() {
    frugal_plan_ = plan_;
    for (Step& step : frugal_plan_.steps) step.stages[0].frugal = true;
    routes_.survey(frugal_plan_, frugal_flow_.emplace(frugal_plan_, target_), true,
                   options_.fuse && options_.alias);
    std::optional<Route> best;
    Allowance allowance{.frugal = true};
    while (const std::optional<Route> route = routes_.leanest(allowance, seconds_ * kLeastSlack)) {
      if (!best || route->live_bytes + scratch_of(*route) < best->live_bytes + scratch_of(*best)) {
        best = route;
      }
      if (route->cost.scratch_bytes == 0) break;
      allowance.scratch_bytes = route->cost.scratch_bytes * 7 / 8;
    }
    return *best;
  }

  // Tries each price of weights with ever less scratch, and gives the arena what is left.
  std::optional<Route> fastest_within(int64_t budget) const {
    std::optional<Route> best;
    for (const double price : {0.0, 1e-11, 1e-10, 3e-10, 1e-9, 3e-9, 1e-8, 1.0}) {
      Allowance allowance{.frugal = true, .seconds_per_weight_byte = price};
      while (std::optional<Route> route = routes_.fastest(allowance)) {
        const int64_t scratch = route->cost.scratch_bytes;
        for (Allowance tighter = allowance; route && bytes_of(*route) > budget;) {
          tighter.live_bytes = budget - route->cost.weight_bytes - scratch_of(*route);
          route = routes_.fastest(tighter);
        }
        if (route && (!best || route->cost.seconds < best->cost.seconds)) best = route;
        if (scratch == 0) break;
        allowance.scratch_bytes = scratch * 3 / 4;
      }
    }
    return best;
  }

  Plan follow(const Route& route, Plan plan) const {
    std::vector<Place> homes(plan.buffers.size());
    std::vector<Step> steps;
    for (const Run& run : route.runs) {
      steps.push_back(run.first == run.last
                          ? std::move(plan.steps[run.first])
                          : band_step(plan, run.frugal ? *frugal_flow_ : flow_, run, homes));
      for (Stage& stage : steps.back().stages) stage.frugal = run.frugal;
    }
    plan.steps = std::move(steps);
    for (Place& place : plan.places) {
      if (place.space != Place::Space::arena || homes[place.root].ring == 0) continue;
      const Place& home = homes[place.root];
      place = {home.space, home.root, place.offset, std::move(place.strides), home.ring};
    }
    set_lifetimes(plan);
    return packed(std::move(plan), options_.alias);
  }

  Plan plan_, frugal_plan_;
  const Target& target_;
  const PlanOptions& options_;
  Flow flow_;
  std::optional<Flow> frugal_flow_;
  Routes routes_;
  double seconds_;  // Of the fastest route.
};

}  // namespace

Plan fit(Plan plan, const Target& target, const PlanOptions& options) {
  const bool limited = options.memory_limit > 0 || options.least_memory;
  if (!limited && !(options.fuse && has_adjacent_row_users(plan, target))) {
    return packed(std::move(plan), options.alias);
  }
  return Fitter(std::move(plan), target, options).run();
}

}  // namespace rabbet
