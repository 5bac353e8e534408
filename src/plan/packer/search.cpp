// Depth-first search over a skyline: put a brick on the floor of a valley, or else raise it.
//
// A bad early choice can cost for ever, so the search restarts with other preferences, after
// more failures each time on average, which keeps it complete. It remembers which sections failed
// and, in most restarts, works on those first.
#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "plan/packer/skyline.h"

namespace rabbet::packing {
namespace {

using Brick = Skyline::Brick;

// The shortest restarts give up after so many failures; the others after a multiple of it.
constexpr int64_t kFailuresPerRestart = 20;
// No one preference suits all problems, so each restart draws its own: whether it fills level by
// level, and the weight of snugness, which goes up to this beside the logarithm of a size.
constexpr double kLevelByLevelChance = 0.4, kMostSnugnessWeight = 3;
// Each failure weighs so much more than the one before, and a restart keeps this share of all.
constexpr double kBlameGrowth = 1.05, kBlameKept = 0.5;
// Blame is scaled down from here, well before it could overflow.
constexpr double kMostBlame = 1e100;

class SkylineSearch {
 public:
  SkylineSearch(const Problem& problem, int64_t capacity, WorkLimit limit)
      : problem_(problem),
        capacity_(capacity),
        limit_(limit),
        skyline_(problem, capacity),
        merit_(problem.rectangles.size()),
        blame_(problem.load.size(), 1.0),
        choices_(problem.load.size()) {}

  Outcome run(Placement& found) {
    // `length` follows Luby's sequence: 1 1 2 1 1 2 4 ...
    for (int64_t run = 1, length = 1; !limit_.spent();) {
      restart();
      const Outcome outcome = descend(kFailuresPerRestart * length);
      if (outcome == Outcome::found) found = skyline_.placement();
      if (outcome != Outcome::out_of_work) return outcome;
      length = (run & -run) == length ? 1 : 2 * length;
      run += length == 1;
    }
    return Outcome::out_of_work;
  }

 private:
  struct Decision {
    Brick* brick;
    size_t mark;
    int begin, end;  // The sections of its group: it has no effect outside them.
  };

  double uniform() { return static_cast<double>(random_()) / std::minstd_rand::max(); }

  // Prefers bricks that are long or large, in a new mixture and with new noise.
  void restart() {
    if (!decisions_.empty()) skyline_.undo(decisions_.front().mark);
    decisions_.clear();
    const double mixture = uniform();
    level_by_level_ = uniform() < kLevelByLevelChance;
    snugness_weight_ = kMostSnugnessWeight * uniform();
    for (size_t i = 0; const Problem::Rectangle& rectangle : problem_.rectangles) {
      const double size = std::log1p(static_cast<double>(rectangle.size));
      merit_[i++] = std::lerp(size, std::log(rectangle.end - rectangle.begin), mixture) + uniform();
    }
    rescale_blame();
  }

  Outcome descend(int64_t failures) {
    while (skyline_.open_group()) {
      limit_.work -= skyline_.take_work();
      if (limit_.spent()) return Outcome::out_of_work;
      // Once the first decision's whole group is placed, it is never opened again.
      if (!decisions_.empty() && decisions_.front().end <= skyline_.begin()) decisions_.clear();
      const std::optional<int> failed = skyline_.propagate();
      if (!failed) {
        // With no choice yet, raised bricks are still climbing.
        if (Brick* brick = choose()) {
          decisions_.push_back({brick, skyline_.mark(), skyline_.begin(), skyline_.end()});
          skyline_.place(*brick);
        }
      } else if (!backtrack(*failed)) {
        return Outcome::impossible;
      } else if (--failures == 0) {
        return Outcome::out_of_work;
      }
    }
    return Outcome::found;
  }

  // Reverses the latest decision that bears on the failed section.
  bool backtrack(int failed) {
    blame_[failed] += next_blame_;
    next_blame_ *= kBlameGrowth;
    if (next_blame_ > kMostBlame) rescale_blame();
    while (!decisions_.empty()) {
      const Decision decision = decisions_.back();
      decisions_.pop_back();
      if (failed < decision.begin || failed >= decision.end) continue;
      skyline_.undo(decision.mark);
      skyline_.raise(*decision.brick);
      return true;
    }
    return false;
  }

  void rescale_blame() {
    for (double& blame : blame_) blame = 1 + kBlameKept * (blame - 1) / next_blame_;
    next_blame_ = 1;
  }

  Brick* choose() {
    find_ready_bricks();
    const std::optional<int> section = tightest_section();
    Brick* best = nullptr;
    double best_score = -1;
    for (Brick* brick : ready_) {
      if (section && (*section < brick->begin || *section >= brick->end)) continue;
      const double score = merit_[brick->index] + snugness_weight_ * snugness(*brick);
      if (score > best_score) {
        best = brick;
        best_score = score;
      }
    }
    return best;
  }

  // A brick is ready if it lies on the floor all along, so that nothing can go under it.
  void find_ready_bricks() {
    ready_.clear();
    std::fill(choices_.begin() + skyline_.begin(), choices_.begin() + skyline_.end(), Choices{});
    for (Brick* brick : skyline_.open()) {
      if (brick->low != brick->rest) continue;
      int flat = brick->begin;
      while (flat < brick->end && skyline_.section(flat).floor == brick->low) ++flat;
      if (flat == brick->end) ready_.push_back(brick);
      for (int s = brick->begin; s < brick->end; ++s) {
        if (skyline_.section(s).floor != brick->low) continue;
        ++(flat == brick->end ? choices_[s].ready : choices_[s].waiting);
      }
    }
  }

  // The section with the most blame for each way to cover its floor. A gap is one more way.
  std::optional<int> tightest_section() const {
    std::optional<int> best;
    std::pair<int64_t, double> best_score;
    for (int s = skyline_.begin(); s < skyline_.end(); ++s) {
      if (choices_[s].ready == 0 || choices_[s].waiting > 0) continue;
      const Skyline::Section& section = skyline_.section(s);
      const int ways = choices_[s].ready + (section.floor + section.load < capacity_);
      if (ways == 1) return s;
      const std::pair score(level_by_level_ ? -section.floor : 0, blame_[s] / ways);
      if (!best || score > best_score) {
        best = s;
        best_score = score;
      }
    }
    return best;
  }

  // A point for each end that meets a wall, and another if the brick's top is level with it.
  int snugness(const Brick& brick) const {
    const auto points = [&](int s) {
      if (s < skyline_.begin() || s >= skyline_.end()) return 1;
      const int64_t wall = skyline_.section(s).floor;
      return (wall > brick.low) + (wall == brick.low + brick.size);
    };
    return points(brick.begin - 1) + points(brick.end);
  }

  struct Choices {
    int ready = 0, waiting = 0;  // Bricks that could lie on a section's floor, now or later.
  };

  const Problem& problem_;
  int64_t capacity_;
  WorkLimit limit_;
  Skyline skyline_;
  std::vector<Decision> decisions_;
  std::vector<double> merit_;  // One a rectangle.
  std::vector<double> blame_;  // One a section; recent failures weigh more.
  double next_blame_ = 1;
  bool level_by_level_ = false;  // Whether to fill the lowest floor first, whatever its blame.
  double snugness_weight_ = 0;
  std::vector<Choices> choices_;
  std::vector<Brick*> ready_;
  std::minstd_rand random_;
};

}  // namespace

Outcome search(const Problem& problem, int64_t capacity, WorkLimit limit, Placement& found) {
  return SkylineSearch(problem, capacity, limit).run(found);
}

}  // namespace rabbet::packing
