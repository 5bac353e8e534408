// Picks a route for the options' limit and rewrites the plan along it.
#include <algorithm>
#include <numeric>

#include "base/watch.h"
#include "plan/bands/routes.h"
#include "plan/bands/schedule.h"
#include "plan/phases.h"
#include "plan/precedent.h"

namespace rabbet {
namespace {

// By default, memory is saved down to this much wherever that costs next to no time.
constexpr int64_t kLittleMemory = 1 << 20;
constexpr double kDefaultSlack = 1.01;
// No plan is offered that would take longer than this, against the fastest. Below kLittleMemory
// there is less to gain, and small bands cost more than the model says.
constexpr double kLeastSlack = 1.25;
constexpr double kLittleSlack = 1.14;
// Each try packs and measures a whole plan, so there are few. For the least memory, each has a
// part less scratch than the last, until so many have gained nothing.
constexpr int kMostMisses = 2;
constexpr int64_t kScratchParts = 4;
// For the fastest plan within a limit.
constexpr int kMostAttempts = 6;

// An arena may be this share above the bound, to spare a shape that is not the first any search.
constexpr double kMostWaste = 0.08;

bool is_limited(const PlanOptions& options) {
  return options.memory_limit > 0 || options.least_memory;
}

void share_buffers(Plan& plan, const Target& target, const PlanOptions& options) {
  if (options.alias) {
    overwrite_operands(plan);
    set_lifetimes(plan);
    if (!is_limited(options)) run_side_by_side(plan, target);
  }
  for (Buffer& buffer : plan.buffers) buffer.size = round_up(buffer.size, kAlignment);
}

// False if the buffers do not stack well as they did in the precedent.
bool stack_like(Plan& plan, const Precedent& precedent) {
  if (precedent.stacking.size() != plan.buffers.size()) return false;
  const auto [height, bound] = stack(plan.buffers, precedent.stacking);
  plan.arena_bytes = height;
  return static_cast<double>(height - bound) <=
         static_cast<double>(bound) * std::max(kMostWaste, precedent.waste);
}

Plan packed(Plan plan, std::span<const Leg> legs, std::shared_ptr<const Precedent>& precedent) {
  if (precedent && legs.size() == precedent->legs.size() && stack_like(plan, *precedent))
    return plan;
  plan.arena_bytes = pack(plan.buffers, precedent ? kMostWaste : 0);
  if (!plan.varies) return plan;
  const auto bound = static_cast<double>(std::max<int64_t>(lower_bound(plan.buffers), 1));
  Precedent made{{legs.begin(), legs.end()},
                 std::vector<int32_t>(plan.buffers.size()),
                 static_cast<double>(plan.arena_bytes) / bound - 1};
  std::iota(made.stacking.begin(), made.stacking.end(), 0);
  std::ranges::stable_sort(made.stacking, {}, [&](int32_t i) { return plan.buffers[i].offset; });
  precedent = std::make_shared<const Precedent>(std::move(made));
  return plan;
}

// It starts too late if the leg is no longer a chain.
Chain chain_of(const RowFlow& flow, const Leg& leg) {
  Chain chain(flow, leg.last, leg.pixels);
  while (chain.first() > leg.first && chain.grow()) continue;
  return chain;
}

// True if each leg is still a chain.
bool can_follow(const RowFlow& flow, std::span<const Leg> legs) {
  return !legs.empty() && std::ranges::all_of(legs, [&](const Leg& leg) {
    if (leg.first == leg.last) return true;
    const Chain chain = chain_of(flow, leg);
    return chain.first() == leg.first && chain.is_closed() && !chain.member(chain.first()).is_sink;
  });
}

// Makes one step of a chain's. `homes` learns where each of its rings lies.
Step band_step(Plan& plan, const RowFlow& flow, const Leg& leg, std::vector<Place>& homes) {
  const Chain chain = chain_of(flow, leg);
  Schedule bands = schedule(flow, chain);
  Stages stages;
  stages.reserve(leg.last + 1 - leg.first);
  for (int64_t i = leg.first; i <= leg.last; ++i) {
    stages.push_back(plan.steps[i].stages[0]);
    stages.back().rows = chain.member(i).rows;
    stages.back().frugal = leg.frugal;
  }
  Step step{StageList(std::move(stages)), std::move(bands.slabs), chain.lanes()};
  for (const auto& [root, rows] : bands.rings) {
    homes[root] = {.space = Place::Space::band, .root = step.lane_bytes, .ring = rows};
    step.lane_bytes += round_up(rows * flow.roots[root].row_bytes(), kAlignment);
  }
  step.buffer = std::ssize(plan.buffers);
  plan.buffers.push_back({.size = step.lanes * step.lane_bytes});
  return step;
}

// True if bands are worth looking for.
bool has_adjacent_row_users(const Plan& plan, const Target& target) {
  const auto uses_rows = [&](const Step& step) {
    return plan.graph.rank(tail_of(step.stages[0]).outputs[0]) >= 4 &&
           target.row_use(plan.graph, step.stages[0]);
  };
  return std::adjacent_find(plan.steps.begin(), plan.steps.end(), [&](auto& a, auto& b) {
           return uses_rows(a) && uses_rows(b);
         }) != plan.steps.end();
}

class Fitter {
 public:
  Fitter(Plan plan, const Target& target, const PlanOptions& options)
      : plan_(std::move(plan)), target_(target), options_(options), flow_(plan_, target) {}

  Plan run(std::shared_ptr<const Precedent>& precedent) {
    if (precedent && can_follow(flow_, precedent->legs)) {
      return packed(follow(precedent->legs, std::move(plan_)), precedent->legs, precedent);
    }
    if (precedent) precedent = std::make_shared<Precedent>();
    routes_.survey(plan_, flow_, false, options_.fuse && options_.alias);
    seconds_ = routes_.fastest({})->seconds;
    if (options_.least_memory) return leanest().plan;
    const Route route = *routes_.leanest({}, seconds_ * kDefaultSlack, kLittleMemory);
    if (options_.memory_limit == 0)
      return packed(follow(route.legs, std::move(plan_)), route.legs, precedent);
    MeasuredPlan usual = measure(route);
    if (usual.bytes <= options_.memory_limit) return std::move(usual.plan);

    MeasuredPlan least = leanest();
    if (usual.bytes <= least.bytes) least = std::move(usual);
    if (options_.held_bytes == 0) check_limit(options_, least.bytes);
    return fastest_within(options_.memory_limit, std::move(least));
  }

 private:
  // Routes only estimate rings, scratch and packing; this has the true figure.
  struct MeasuredPlan {
    Plan plan;
    int64_t bytes;       // All that count toward the limit; 0 if the target cannot tell.
    int64_t live_bytes;  // Its route's.
  };

  MeasuredPlan measure(const Route& route) const {
    Plan plan = follow(route.legs, plan_);
    plan.arena_bytes = pack(plan.buffers);
    const std::optional<int64_t> rest = target_.measure(plan);
    const int64_t bytes = rest ? options_.held_bytes + plan.arena_bytes + *rest : 0;
    return {std::move(plan), bytes, route.live_bytes};
  }

  // From here on, routes may use frugal kernels. Large scratch may find no gap in the arena, so
  // this tries ever less of it for as long as that helps.
  MeasuredPlan leanest() {
    frugal_plan_ = plan_;
    for (Step& step : frugal_plan_.steps) {
      Stage stage = step.stages[0];
      stage.frugal = true;
      step.stages = StageList({std::move(stage)});
    }
    routes_.survey(frugal_plan_, frugal_flow_.emplace(frugal_plan_, target_), true,
                   options_.fuse && options_.alias);
    std::optional<MeasuredPlan> best;
    Quota quota{.frugal = true};
    // A step that trains has spent its slack on computing activations again.
    const double slack = plan_.replaced.empty() ? kLeastSlack : kDefaultSlack;
    for (int misses = 0; misses < kMostMisses;) {
      std::optional<Route> route = routes_.leanest(quota, seconds_ * std::min(kLittleSlack, slack));
      if (!route || route->live_bytes > kLittleMemory)
        route = routes_.leanest(quota, seconds_ * slack, kLittleMemory);
      if (!route) break;
      MeasuredPlan measured = measure(*route);
      if (!best || measured.bytes < best->bytes) {
        best = std::move(measured);
      } else {
        ++misses;
      }
      quota.scratch_bytes = route->scratch_bytes * (kScratchParts - 1) / kScratchParts;
    }
    return std::move(*best);
  }

  // Starts from the room that `least` leaves, and gives up whatever a plan is over by.
  Plan fastest_within(int64_t limit, MeasuredPlan least) const {
    Quota quota{.live_bytes = least.live_bytes + (limit - least.bytes), .frugal = true};
    for (int attempt = 0; attempt < kMostAttempts && quota.live_bytes > least.live_bytes;
         ++attempt) {
      MeasuredPlan measured = measure(*routes_.fastest(quota));
      if (measured.bytes <= limit) return std::move(measured.plan);
      quota.live_bytes =
          std::min(measured.live_bytes - 1, quota.live_bytes - (measured.bytes - limit));
    }
    return std::move(least.plan);
  }

  // All but the packing.
  Plan follow(std::span<const Leg> legs, Plan plan) const {
    std::vector<Place> homes(plan.buffers.size());
    std::vector<Step> steps;
    for (const Leg& leg : legs) {
      check_watch();
      steps.push_back(leg.first == leg.last
                          ? (leg.frugal ? frugal_plan_ : plan).steps[leg.first]
                          : band_step(plan, leg.frugal ? *frugal_flow_ : flow_, leg, homes));
    }
    plan.steps = std::move(steps);
    for (Place& place : plan.places) {
      if (place.space != Place::Space::arena || homes[place.root].ring == 0) continue;
      const Place& home = homes[place.root];
      place = {home.space, home.root, place.offset, std::move(place.strides), home.ring};
    }
    set_lifetimes(plan);
    share_buffers(plan, target_, options_);
    return plan;
  }

  Plan plan_, frugal_plan_;
  const Target& target_;
  const PlanOptions& options_;
  RowFlow flow_;
  std::optional<RowFlow> frugal_flow_;
  Routes routes_;
  double seconds_ = 0;  // Of the fastest route.
};

}  // namespace

Plan fit(Plan plan, const Target& target, const PlanOptions& options,
         std::shared_ptr<const Precedent>& precedent) {
  // No legs say that the draft has nothing to band.
  const bool is_whole = precedent && !precedent->stacking.empty() &&
                        (precedent->legs.empty() || precedent->legs.size() == plan.steps.size());
  if (is_whole ||
      (!is_limited(options) && !(options.fuse && has_adjacent_row_users(plan, target)))) {
    share_buffers(plan, target, options);
    return packed(std::move(plan), is_whole ? std::span(precedent->legs) : std::span<const Leg>(),
                  precedent);
  }
  return Fitter(std::move(plan), target, options).run(precedent);
}

}  // namespace rabbet
