// Orders a chain's bands. Sinks pull: a stage makes rows only when a reader is about to need them,
// and a ring is as large as the furthest that any reader is found to look back.
#include "plan/bands/schedule.h"

#include <algorithm>
#include <map>
#include <utility>

namespace rabbet {
namespace {

class Puller {
 public:
  Puller(const RowFlow& flow, const Chain& chain)
      : flow_(flow), chain_(chain), cursors_(chain.last() + 1 - chain.first()) {
    for (int64_t stage = 0; stage < std::ssize(cursors_); ++stage) {
      if (is_sink(stage)) continue;
      for (const int64_t root : link(stage).writes) rings_[root].writers.push_back(stage);
    }
  }

  Schedule run() {
    Schedule result;
    slabs_ = chain_.slabs_of_share();
    result.slabs.resize(chain_.shares() * slabs_);
    for (int64_t first = 0; first < std::ssize(result.slabs); first += slabs_) {
      for (int64_t slab = first + slabs_; slab-- > first;) {
        start(slab);
        result.slabs[slab].bands = pull_to_end_of(slab);
      }
      for (int64_t slab = first + 1; slab < first + slabs_; ++slab)
        result.slabs[slab].onward = pull_to_end_of(slab);
    }
    for (const auto& [root, ring] : rings_) result.rings.emplace_back(root, ring.rows);
    return result;
  }

 private:
  struct RowCursor {
    int64_t done, end;  // Only a sink has an end of its own.
  };
  struct Ring {
    std::vector<int64_t> writers;
    int64_t written = 0;  // The end of the furthest writer's rows.
    int64_t rows = 1;
  };

  const RowFlow::StepLink& link(int64_t stage) const { return flow_.links[chain_.first() + stage]; }
  bool is_sink(int64_t stage) const { return chain_.member(chain_.first() + stage).is_sink; }
  int64_t rows(int64_t stage) const { return chain_.member(chain_.first() + stage).rows; }

  // Visits each ring that the stage reads, with the rows that its band [first, end) needs.
  void for_each_source(int64_t stage, int64_t first, int64_t end, auto visit) {
    for (const auto& [root, use] : link(stage).reads) {
      const auto ring = rings_.find(root);
      if (ring == rings_.end()) continue;
      const auto clipped = [height = flow_.roots[root].height](int64_t row) {
        return std::clamp<int64_t>(row, 0, height);
      };
      visit(ring->second, clipped(first * use.stride - use.before),
            clipped((end - 1) * use.stride - use.before + use.reach));
    }
  }

  // A sink's first row in a slab. Shares are as even as can be, and are cut between their bands.
  int64_t border(int64_t stage, int64_t slab) const {
    const int64_t height = link(stage).height, granule = link(stage).granule;
    const auto start_of = [&](int64_t share) {
      return std::min(height, ceil_div(height, granule) * share / chain_.shares() * granule);
    };
    const int64_t first = start_of(slab / slabs_), end = start_of(slab / slabs_ + 1);
    return first + ceil_div(end - first, rows(stage)) * (slab % slabs_) / slabs_ * rows(stage);
  }

  std::vector<Band> pull_to_end_of(int64_t slab) {
    for (int64_t stage = 0; stage < std::ssize(cursors_); ++stage) {
      if (is_sink(stage)) cursors_[stage].end = border(stage, slab + 1);
    }
    while (const std::optional<int64_t> sink = hindmost_sink())
      pull(*sink, std::min(cursors_[*sink].end, cursors_[*sink].done + rows(*sink)));
    return std::exchange(bands_, {});
  }

  void start(int64_t slab) {
    for (auto& entry : rings_) entry.second.written = 0;
    for (int64_t stage = 0; stage < std::ssize(cursors_); ++stage) {
      cursors_[stage] = is_sink(stage) ? RowCursor{border(stage, slab), border(stage, slab + 1)}
                                       : RowCursor{link(stage).height, 0};
    }
    for (int64_t stage = std::ssize(cursors_); stage-- > 0;) {
      int64_t& first = cursors_[stage].done;
      if (first == (is_sink(stage) ? cursors_[stage].end : link(stage).height)) continue;
      first -= first % link(stage).granule;
      for_each_source(stage, first, first + 1, [&](const Ring& ring, int64_t low, int64_t) {
        for (const int64_t writer : ring.writers) {
          if (writer < stage) cursors_[writer].done = std::min(cursors_[writer].done, low);
        }
      });
    }
  }

  std::optional<int64_t> hindmost_sink() const {
    std::optional<int64_t> best;
    for (int64_t stage = 0; stage < std::ssize(cursors_); ++stage) {
      if (cursors_[stage].done >= cursors_[stage].end) continue;
      if (!best ||
          cursors_[stage].done * link(*best).height < cursors_[*best].done * link(stage).height) {
        best = stage;
      }
    }
    return best;
  }

  // Runs the stage up to row `goal`. The recursion is no deeper than the chain is long.
  void pull(int64_t stage, int64_t goal) {
    for (int64_t& first = cursors_[stage].done; first < goal;) {
      const int64_t end =
          std::min({round_up(goal, link(stage).granule), first + rows(stage), link(stage).height});
      for_each_source(stage, first, end, [&](const Ring& ring, int64_t, int64_t high) {
        for (const int64_t writer : ring.writers) {
          if (writer < stage) pull(writer, high);
        }
      });
      for_each_source(stage, first, end, [&](Ring& ring, int64_t low, int64_t) {
        ring.rows = std::max(ring.rows, ring.written - low);
      });
      for (size_t i = 0; !is_sink(stage) && i < link(stage).writes.size(); ++i) {
        Ring& ring = rings_[link(stage).writes[i]];
        ring.written = std::max(ring.written, end);
        ring.rows = std::max(ring.rows, end - first);
      }
      bands_.push_back({stage, first, end});
      first = end;
    }
  }

  const RowFlow& flow_;
  const Chain& chain_;
  std::vector<RowCursor> cursors_;
  std::map<int64_t, Ring> rings_;
  std::vector<Band> bands_;
  int64_t slabs_ = 1;  // Of each share.
};

}  // namespace

Schedule schedule(const RowFlow& flow, const Chain& chain) { return Puller(flow, chain).run(); }

}  // namespace rabbet
