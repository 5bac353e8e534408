#include "plan/bands/chain.h"

#include <algorithm>
#include <numeric>

namespace rabbet {
namespace {

// Every chain is priced, so this keeps planning linear in the number of steps.
constexpr size_t kMostStages = 32;
// With so many images for each thread, whole images are shared evenly enough.
constexpr int64_t kEnoughImages = 4;
// For all threads to meet after a step.
constexpr double kBarrierSeconds = 2e-6;
// A share has at most so many slabs. Each takes at least so long, and so many times its halo.
constexpr double kMostSlabs = 8, kLeastSlabSeconds = 1e-5, kLeastSlabHalos = 2;
// Kernels lose this much by starting and stopping for each band.
constexpr double kBandPenalty = 1.03;
// A working set stays whole in the cache up to this share of it. Misses then rise in proportion.
constexpr double kSafeCacheShare = 0.5;

// The share of a working set that is gone from the cache when it is wanted again.
double miss_rate(const Cache& cache, double bytes) {
  if (cache.bytes == 0) return 0;
  return std::clamp(bytes / static_cast<double>(cache.bytes) - kSafeCacheShare, 0.0, 1.0);
}

double with_barrier(const RowFlow& flow, double seconds) {
  return flow.threads > 1 ? seconds + kBarrierSeconds : seconds;
}

}  // namespace

Leg whole_leg(const RowFlow& flow, int64_t step) {
  const Cost cost = flow.cost(step, 0);
  const auto threads = static_cast<double>(flow.threads);
  const double moved = static_cast<double>(flow.links[step].moved_bytes) / threads;
  Leg leg{.first = step, .last = step, .scratch_bytes = flow.threads * cost.scratch_bytes};
  leg.live_bytes = flow.links[step].live_bytes + leg.scratch_bytes;
  leg.seconds = std::min(cost.seconds, with_barrier(flow, cost.seconds / threads)) +
                moved * miss_rate(flow.cache, moved) * flow.cache.seconds_per_byte;
  return leg;
}

Chain::Chain(const RowFlow& flow, int64_t last, int64_t pixels)
    : flow_(flow), last_(last), pixels_(pixels), earliest_writer_(last) {
  const RowFlow::StepLink& sink = flow.links[last];
  if (sink.granule == 0) return;
  // Images are cut only as far as it takes to give each thread an equal share.
  if (sink.images < kEnoughImages * flow.threads)
    shares_ = flow.threads / std::gcd(flow.threads, sink.images);
  shares_ = std::min(shares_, ceil_div(sink.height, sink.granule));
  lanes_ = std::min(flow.threads, sink.images * shares_);
}

Chain::Demand* Chain::demand_on(int64_t root) {
  const auto found = std::find_if(demands_.rbegin(), demands_.rend(),
                                  [&](const Demand& demand) { return demand.root == root; });
  return found == demands_.rend() ? nullptr : &*found;
}

bool Chain::make_ring(Demand& demand, int64_t granule) {
  const RowFlow::Root& root = flow_.roots[demand.root];
  if (!root.rolls || root.last > last_) return false;
  if (demand.is_ring) return true;
  demand.is_ring = true;
  earliest_writer_ = std::min(earliest_writer_, root.first);
  whole_bytes_ -= root.bytes;
  ring_bytes_ += std::min(root.height, demand.high - demand.low + granule - 1) * root.row_bytes();
  return true;
}

bool Chain::grow() {
  const int64_t step = first() - 1;
  if (step < 0 || members_.size() == kMostStages) return false;
  const RowFlow::StepLink& link = flow_.links[step];
  if (link.granule == 0 || link.images != flow_.links[last_].images) return false;
  whole_bytes_ += step == last_ ? link.live_bytes : link.dying_bytes;

  const bool is_sink = demand_on(link.writes[0]) == nullptr;
  int64_t lead = 0, halo = 0, wanted = is_sink ? link.height : 0;
  for (const int64_t root : link.writes) {
    Demand* demand = demand_on(root);
    if (is_sink != (demand == nullptr) || (demand && !make_ring(*demand, link.granule)))
      return false;
    if (is_sink) continue;
    lead = std::max(lead, demand->high + link.granule - 1);
    halo = std::max(halo, demand->halo + link.granule - 1);
    wanted = std::max(wanted, demand->rows);
  }
  const int64_t rows = std::min(
      link.height, round_up(std::clamp<int64_t>(pixels_ / link.width, 1, wanted), link.granule));
  members_.push_back({rows, is_sink});
  add_cost(step, rows, halo);

  for (const auto& [root, use] : link.reads) {
    const int64_t overlap = use.reach - use.stride;
    const Demand own{root, (lead - rows) * use.stride - use.before,
                     lead * use.stride - use.before + overlap, rows * use.stride,
                     halo * use.stride + std::max<int64_t>(overlap, 0)};
    if (Demand* demand = demand_on(root)) {
      *demand = {root,
                 std::min(demand->low, own.low),
                 std::max(demand->high, own.high),
                 std::max(demand->rows, own.rows),
                 std::max(demand->halo, own.halo),
                 demand->is_ring};
    } else {
      demands_.push_back(own);
    }
  }
  return true;
}

void Chain::add_cost(int64_t step, int64_t rows, int64_t halo) {
  const RowFlow::StepLink& link = flow_.links[step];
  const Cost cost = flow_.cost(step, rows);
  // One share has no halo, and two have half of one each.
  const int64_t share_rows =
      ceil_div(link.height, shares_) + ceil_div(halo * std::min<int64_t>(shares_ - 1, 2), 2);
  const auto own_rows = static_cast<double>(std::min(link.height, share_rows) *
                                            ceil_div(link.images * shares_, lanes_));
  const double share = own_rows / static_cast<double>(link.height * link.images);
  cost_.seconds += share * cost.seconds * kBandPenalty;
  halo_seconds_ +=
      cost.seconds * static_cast<double>(halo) / static_cast<double>(link.height * link.images);
  cost_.scratch_bytes = std::max(cost_.scratch_bytes, cost.scratch_bytes);
  cost_.weight_bytes += cost.weight_bytes;
  const double rereads = std::max(0.0, own_rows / static_cast<double>(rows) - 1);
  inner_traffic_ += share * static_cast<double>(link.moved_bytes) +
                    rereads * static_cast<double>(cost.weight_bytes);
}

int64_t Chain::slabs_of_share() const {
  if (lanes_ == 1) return 1;
  const double seconds =
      cost_.seconds / static_cast<double>(ceil_div(flow_.links[last_].images * shares_, lanes_));
  auto slabs = static_cast<int64_t>(
      std::min(seconds / std::max(kLeastSlabSeconds, kLeastSlabHalos * halo_seconds_), kMostSlabs));
  // Each sink has a band in each slab.
  for (int64_t step = first(); step <= last_; ++step) {
    const RowFlow::StepLink& link = flow_.links[step];
    const int64_t rows = link.height / link.granule / shares_ * link.granule;
    if (member(step).is_sink) slabs = std::min(slabs, ceil_div(rows, member(step).rows));
  }
  return std::max<int64_t>(slabs, 1);
}

Leg Chain::estimate() const {
  Leg leg{.first = first(), .last = last_, .pixels = pixels_};
  leg.scratch_bytes = lanes_ * cost_.scratch_bytes;
  leg.live_bytes = whole_bytes_ + lanes_ * ring_bytes_ + leg.scratch_bytes;
  const auto inner = static_cast<double>(ring_bytes_ + cost_.weight_bytes + cost_.scratch_bytes);
  const double outer = static_cast<double>(whole_bytes_) / static_cast<double>(lanes_);
  const double missed = inner_traffic_ * miss_rate(flow_.cache, inner) +
                        outer * miss_rate(flow_.cache, outer + inner);
  leg.seconds = with_barrier(flow_, cost_.seconds + missed * flow_.cache.seconds_per_byte);
  return leg;
}

}  // namespace rabbet
