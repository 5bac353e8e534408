// Finding the order with the lowest peak is NP-hard. This tries two linear rules, each of which
// wins where the other fails, and keeps the model's own order unless one of them beats it.
#include <algorithm>
#include <numeric>

#include "plan/phases.h"

namespace rabbet {
namespace {

using Order = std::vector<int32_t>;

// Short lists of distinct numbers, stored end to end.
class Lists {
 public:
  void add(int32_t item) { items_.push_back(item); }
  void close() {
    const auto begin = items_.begin() + starts_.back();
    std::sort(begin, items_.end());
    items_.erase(std::unique(begin, items_.end()), items_.end());
    starts_.push_back(std::ssize(items_));
  }
  std::span<int32_t> operator[](size_t i) {
    return {items_.begin() + starts_[i], items_.begin() + starts_[i + 1]};
  }

 private:
  std::vector<int32_t> items_;
  std::vector<int64_t> starts_{0};
};

class Scheduler {
 public:
  Scheduler(const Sketch& sketch, const Stages& stages)
      : sketch_(sketch),
        count_(static_cast<int32_t>(stages.size())),
        touches_(sketch.buffer_bytes.size()),
        result_bytes_(count_) {
    std::vector<int32_t> writers(sketch.places.size(), -1);
    for (int32_t i = 0; i < count_; ++i) {
      for_each_operand(stages[i], [&](ValueId value, const Node&) {
        if (writers[value] >= 0) sources_.add(writers[value]);
      });
      for_each_value(stages[i], [&](ValueId value) {
        const Spot& place = sketch.places[value];
        if (place.space == Place::Space::arena && !is_move(stages[i])) {
          buffers_.add(static_cast<int32_t>(place.root));
        }
      });
      sources_.close();
      buffers_.close();
      for (const int32_t buffer : buffers_[i]) ++touches_[buffer];
      for (const ValueId value : tail_of(stages[i]).outputs) {
        writers[value] = i;
        result_bytes_[i] += static_cast<double>(sketch.graph.values[value].type->bytes());
      }
    }
  }

  double peak(const Order& order) {
    std::vector<int32_t> left = touches_;
    double live = 0, most = 0;
    for (const int32_t i : order) {
      const Turnover turnover = turnover_of(i, left);
      most = std::max(most, live + turnover.born);
      live += turnover.born - turnover.freed;
      for (const int32_t buffer : buffers_[i]) --left[buffer];
    }
    return most;
  }

  // Sethi and Ullman's rule for trees: first the operand that needs most beyond its own size.
  Order depth_first() {
    std::vector<double> need(count_);
    for (int32_t i = 0; i < count_; ++i) {
      const auto rank = [&](int32_t j) { return std::pair(result_bytes_[j] - need[j], j); };
      std::sort(sources_[i].begin(), sources_[i].end(),
                [&](int32_t a, int32_t b) { return rank(a) < rank(b); });
      double held = 0;
      for (const int32_t source : sources_[i]) {
        need[i] = std::max(need[i], held + need[source]);
        held += result_bytes_[source];
      }
      need[i] = std::max(need[i], held + result_bytes_[i]);
    }
    Order order, path;
    std::vector<size_t> visits(count_);
    for (int32_t last = count_; last-- > 0;) {
      if (visits[last] == 0) path.push_back(last);
      while (!path.empty()) {
        const std::span<const int32_t> sources = sources_[path.back()];
        if (const size_t next = visits[path.back()]++; next == sources.size()) {
          order.push_back(path.back());
          path.pop_back();
        } else if (visits[sources[next]] == 0) {
          path.push_back(sources[next]);
        }
      }
    }
    return order;
  }

  // Of the stages that became ready last, runs the one that leaves least memory live.
  Order greedy() {
    constexpr int64_t kChoices = 8;  // Looking at no more keeps the rule linear.
    std::vector<Order> readers(count_);
    std::vector<size_t> waits(count_);
    Order order, ready;
    for (int32_t i = count_; i-- > 0;) {
      for (const int32_t source : sources_[i]) readers[source].push_back(i);
      waits[i] = sources_[i].size();
      if (waits[i] == 0) ready.push_back(i);
    }
    std::vector<int32_t> left = touches_;
    const auto growth = [&](int32_t i) {
      const Turnover turnover = turnover_of(i, left);
      return turnover.born - turnover.freed;
    };
    while (!ready.empty()) {
      const auto best =
          std::min_element(ready.rbegin(), ready.rbegin() + std::min(kChoices, std::ssize(ready)),
                           [&](int32_t a, int32_t b) { return growth(a) < growth(b); });
      order.push_back(*best);
      ready.erase(best.base() - 1);
      for (const int32_t buffer : buffers_[order.back()]) --left[buffer];
      for (const int32_t reader : readers[order.back()]) {
        if (--waits[reader] == 0) ready.push_back(reader);
      }
    }
    return order;
  }

 private:
  struct Turnover {
    double born = 0, freed = 0;
  };

  // `left` counts the stages that have yet to touch each buffer.
  Turnover turnover_of(int32_t stage, const std::vector<int32_t>& left) {
    Turnover turnover;
    for (const int32_t buffer : buffers_[stage]) {
      const auto size = static_cast<double>(sketch_.buffer_bytes[buffer].present());
      if (left[buffer] == touches_[buffer]) turnover.born += size;
      if (left[buffer] == 1) turnover.freed += size;
    }
    return turnover;
  }

  const Sketch& sketch_;
  int32_t count_;
  Lists sources_, buffers_;  // For each stage, those that it waits for and the roots it touches.
  std::vector<int32_t> touches_;
  std::vector<double> result_bytes_;
};

}  // namespace

// It goes by the present sizes, since the order cannot change a result.
void lower_peak(Sketch& sketch) {
  Stages& stages = sketch.stages;
  Scheduler scheduler(sketch, stages);
  Order best(stages.size());
  std::iota(best.begin(), best.end(), 0);
  for (const Order& order : {scheduler.depth_first(), scheduler.greedy()}) {
    if (scheduler.peak(order) < scheduler.peak(best)) best = order;
  }
  if (std::is_sorted(best.begin(), best.end())) return;
  Stages sorted;
  sorted.reserve(stages.size());
  for (const int32_t i : best) sorted.push_back(std::move(stages[i]));
  stages = std::move(sorted);
}

}  // namespace rabbet
