// Depth-first search over a skyline: put a piece on the floor of a valley, or else raise it.
//
// A bad early choice can cost for ever, so the search restarts with other preferences, after
// more failures each time on average, which keeps it complete. It remembers which sections failed
// and, in most restarts, works on those first.
#include <algorithm>
#include <cmath>
#include <random>
#include <tuple>

#include "plan/packer/skyline.h"

namespace rabbet::packing {
namespace {

using Piece = Skyline::Piece;

class Search {
 public:
  Search(const Problem& problem, int64_t capacity, Budget budget)
      : problem_(problem),
        capacity_(capacity),
        budget_(budget),
        skyline_(problem, capacity),
        merit_(problem.items.size()),
        blame_(problem.load.size(), 1.0),
        choices_(problem.load.size()) {}

  Outcome run(Placement& found) {
    constexpr int64_t kFailuresPerRestart = 20;
    // `length` follows Luby's sequence: 1 1 2 1 1 2 4 ...
    for (int64_t run = 1, length = 1; !budget_.spent();) {
      restart();
      const Outcome outcome = descend(kFailuresPerRestart * length);
      if (outcome == Outcome::found) found = skyline_.placement();
      if (outcome != Outcome::out_of_budget) return outcome;
      length = (run & -run) == length ? 1 : 2 * length;
      run += length == 1;
    }
    return Outcome::out_of_budget;
  }

 private:
  struct Decision {
    Piece* piece;
    size_t mark;
    int begin, end;  // The sections of its group: it has no effect outside them.
  };

  double uniform() { return static_cast<double>(random_()) / std::minstd_rand::max(); }

  // Prefers pieces that are long or large, in a new mixture and with new noise.
  void restart() {
    if (!decisions_.empty()) skyline_.undo(decisions_.front().mark);
    decisions_.clear();
    const double mixture = uniform();
    level_by_level_ = uniform() < 0.4;
    snugness_weight_ = 3 * uniform();
    for (size_t i = 0; const Problem::Item& item : problem_.items) {
      const double size = std::log1p(static_cast<double>(item.size));
      merit_[i++] = std::lerp(size, std::log(item.end - item.begin), mixture) + uniform();
    }
    rescale_blame();
  }

  Outcome descend(int64_t failures) {
    while (skyline_.open_group()) {
      budget_.work -= skyline_.take_work();
      if (budget_.spent()) return Outcome::out_of_budget;
      // Once the first decision's whole group is placed, it is never opened again.
      if (!decisions_.empty() && decisions_.front().end <= skyline_.begin()) decisions_.clear();
      const std::optional<int> failed = skyline_.propagate();
      if (!failed) {
        // With no choice yet, raised pieces are still climbing.
        if (Piece* piece = choose()) {
          decisions_.push_back({piece, skyline_.mark(), skyline_.begin(), skyline_.end()});
          skyline_.place(*piece);
        }
      } else if (!backtrack(*failed)) {
        return Outcome::impossible;
      } else if (--failures == 0) {
        return Outcome::out_of_budget;
      }
    }
    return Outcome::found;
  }

  // Reverses the latest decision that bears on the failed section.
  bool backtrack(int failed) {
    blame_[failed] += next_blame_;
    next_blame_ *= 1.05;
    if (next_blame_ > 1e100) rescale_blame();
    while (!decisions_.empty()) {
      const Decision decision = decisions_.back();
      decisions_.pop_back();
      if (failed < decision.begin || failed >= decision.end) continue;
      skyline_.undo(decision.mark);
      skyline_.raise(*decision.piece);
      return true;
    }
    return false;
  }

  void rescale_blame() {
    for (double& blame : blame_) blame = 1 + 0.5 * (blame - 1) / next_blame_;
    next_blame_ = 1;
  }

  Piece* choose() {
    find_ready_pieces();
    const std::optional<int> section = tightest_section();
    Piece* best = nullptr;
    double best_score = -1;
    for (Piece* piece : ready_) {
      if (section && (*section < piece->begin || *section >= piece->end)) continue;
      const double score = merit_[piece->index] + snugness_weight_ * snugness(*piece);
      if (score > best_score) std::tie(best, best_score) = std::pair(piece, score);
    }
    return best;
  }

  // A piece is ready if it lies on the floor all along, so that nothing can go under it.
  void find_ready_pieces() {
    ready_.clear();
    std::fill(choices_.begin() + skyline_.begin(), choices_.begin() + skyline_.end(), Choices{});
    for (Piece* piece : skyline_.open()) {
      if (piece->low != piece->rest) continue;
      int flat = piece->begin;
      while (flat < piece->end && skyline_.section(flat).floor == piece->low) ++flat;
      if (flat == piece->end) ready_.push_back(piece);
      for (int s = piece->begin; s < piece->end; ++s) {
        if (skyline_.section(s).floor != piece->low) continue;
        ++(flat == piece->end ? choices_[s].ready : choices_[s].waiting);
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
      if (!best || score > best_score) std::tie(best, best_score) = std::pair(s, score);
    }
    return best;
  }

  // A point for each end that meets a wall, and another if the piece's top is level with it.
  int snugness(const Piece& piece) const {
    const auto points = [&](int s) {
      if (s < skyline_.begin() || s >= skyline_.end()) return 1;
      const int64_t wall = skyline_.section(s).floor;
      return (wall > piece.low) + (wall == piece.low + piece.size);
    };
    return points(piece.begin - 1) + points(piece.end);
  }

  struct Choices {
    int ready = 0, waiting = 0;  // Pieces that could lie on a section's floor, now or later.
  };

  const Problem& problem_;
  int64_t capacity_;
  Budget budget_;
  Skyline skyline_;
  std::vector<Decision> decisions_;
  std::vector<double> merit_;  // One an item.
  std::vector<double> blame_;  // One a section; recent failures weigh more.
  double next_blame_ = 1;
  bool level_by_level_ = false;  // Whether to fill the lowest floor first, whatever its blame.
  double snugness_weight_ = 0;
  std::vector<Choices> choices_;
  std::vector<Piece*> ready_;
  std::minstd_rand random_;
};

}  // namespace

Outcome search(const Problem& problem, int64_t capacity, Budget budget, Placement& found) {
  return Search(problem, capacity, budget).run(found);
}

Placement place_lowest(const Problem& problem, Budget::Clock::time_point deadline) {
  Budget attempt{.work = 1'000'000, .deadline = deadline};
  int64_t bound = problem.lower_bound();
  Placement best = place_greedily(problem, bound, attempt);
  // Each round tries the bound and then bisects coarsely; it gets more work if it ran out.
  while (bound < best.height && !attempt.spent()) {
    bool ran_out = false;
    for (int64_t low = bound, target = bound; low < best.height;) {
      const Outcome outcome = search(problem, target, attempt, best);
      if (outcome == Outcome::impossible) bound = target + 1;
      if (outcome != Outcome::found) low = target + 1 + (best.height - bound) / 8;
      ran_out |= outcome == Outcome::out_of_budget;
      target = low + (best.height - 1 - low) / 2;
    }
    if (ran_out) attempt.work *= 2;
  }
  return best;
}

}  // namespace rabbet::packing
