// A step that would leave threads idle is joined by later ones that do not depend on it.
#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/scatter.h"
#include "plan/phases.h"

namespace rabbet {
namespace {

// A step moves no further than this, which keeps planning linear.
constexpr int64_t kFarthestMove = 16;
// Results that come sooner may raise the arena's peak by one part in so many.
constexpr int64_t kPeakParts = 4;

class Gatherer {
 public:
  Gatherer(Plan& plan, const Target& target)
      : plan_(plan),
        target_(target),
        roots_(plan.buffers.size() + plan.graph.outputs.size() + plan.graph.inputs.size()),
        live_(plan.steps.size() + 1),
        busy_(plan.steps.size(), kUnknown) {
    for (const Buffer& buffer : plan.buffers) {
      live_[buffer.first] += buffer.size;
      live_[buffer.last + 1] -= buffer.size;
    }
    std::partial_sum(live_.begin(), live_.end(), live_.begin());
    most_live_ = std::ranges::max(live_);
    most_live_ += most_live_ / kPeakParts;
  }

  bool run() {
    bool moved = false;
    for (int64_t step = 0; step < std::ssize(plan_.steps); ++step) {
      const int64_t time = find_host(step);
      for_each_root(step, [&](int64_t root, bool writes) {
        int64_t& latest = writes ? roots_[root].written : roots_[root].read;
        latest = std::max(latest, time);
      });
      if (time == step) continue;
      join(step, time);
      moved = true;
    }
    return moved;
  }

 private:
  static constexpr int64_t kUnknown = -1;

  struct Use {
    int64_t written = -1, read = -1;  // When that last happens.
  };

  // The buffers, the outputs and then the inputs, which an output that replaces one also writes.
  void for_each_root(int64_t step, auto visit) const {
    const auto touch = [&](ValueId value, bool writes) {
      const Place& place = plan_.places[value];
      if (place.space == Place::Space::arena) visit(place.root, writes);
      const int64_t outputs = std::ssize(plan_.buffers);
      const int64_t inputs = outputs + std::ssize(plan_.graph.outputs);
      if (place.space == Place::Space::input) visit(inputs + place.root, false);
      if (place.space != Place::Space::output) return;
      visit(outputs + place.root, writes);
      if (writes && !plan_.replaced.empty() && plan_.replaced[place.root] >= 0)
        visit(inputs + plan_.replaced[place.root], true);
    };
    for (const Stage& stage : plan_.steps[step].stages) {
      for_each_operand(stage, [&](ValueId value, const Node&) { touch(value, false); });
      for (const ValueId value : tail_of(stage).outputs) touch(value, true);
    }
  }

  // True if the step, with those that have joined it, keeps some threads busy but not all.
  bool leaves_room(int64_t step) {
    if (busy_[step] == kUnknown) {
      const StageList& stages = plan_.steps[step].stages;
      // A caller may give an input as the output that updates it.
      const Node& node = stages[0].anchor;
      const bool stays = stages.size() > 1 || scatter_kind(node.op) || node.as<CacheStep>();
      busy_[step] = stays ? 0 : target_.busy_threads(plan_.graph, stages[0]);
    }
    return busy_[step] > 0 && busy_[step] < target_.threads();
  }

  // Of the buffers that the step would need at `time`, and that are not live then.
  int64_t added_bytes(int64_t step, int64_t time) const {
    int64_t bytes = 0;
    for_each_root(step, [&](int64_t root, bool writes) {
      if (writes && root < std::ssize(plan_.buffers) && plan_.buffers[root].first > time)
        bytes += plan_.buffers[root].size;
    });
    return bytes;
  }

  // The earliest step that it can join, or else itself. Two writers of a root may run at once:
  // they fill different parts, unless one of them also reads it.
  int64_t find_host(int64_t step) {
    int64_t earliest = std::max<int64_t>(step - kFarthestMove, 0);
    for_each_root(step, [&](int64_t root, bool writes) {
      earliest = std::max(earliest, (writes ? roots_[root].read : roots_[root].written) + 1);
    });
    if (earliest >= step || !leaves_room(step)) return step;
    int64_t host = step;
    for (int64_t time = step - 1; time >= earliest; --time) {
      if (live_[time] + added_bytes(step, time) > most_live_) break;
      if (leaves_room(time)) host = time;
    }
    return host;
  }

  void join(int64_t step, int64_t host) {
    for (int64_t time = host; time < step; ++time) live_[time] += added_bytes(step, time);
    for_each_root(step, [&](int64_t root, bool) {
      if (root < std::ssize(plan_.buffers))
        plan_.buffers[root].first = std::min(plan_.buffers[root].first, host);
    });
    busy_[host] += std::exchange(busy_[step], 0);
    plan_.steps[host].guests.push_back(step);
    plan_.steps[step].is_guest = true;
  }

  Plan& plan_;
  const Target& target_;
  std::vector<Use> roots_;
  std::vector<int64_t> live_, busy_;  // For each step: bytes of the arena, and threads.
  int64_t most_live_;
};

}  // namespace

void run_side_by_side(Plan& plan, const Target& target) {
  if (target.threads() > 1 && Gatherer(plan, target).run()) set_lifetimes(plan);
}

}  // namespace rabbet
