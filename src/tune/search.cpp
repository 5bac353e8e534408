#include "tune/search.h"

#include <bit>
#include <cmath>

#include "base/error.h"

namespace rabbet::tune {
namespace {

// Beyond so many layers, neighbours are tried together, so that the time does not go with the
// square of a model's size.
constexpr int64_t kMostTrials = 64;
// A choice is judged on as many samples as so much work allows, within these bounds.
constexpr double kJudgingWork = 1e10;
constexpr int64_t kFewestToJudge = 6, kMostToJudge = 40;

// Errors of the outputs.
constexpr double kGood = 0.03, kFair = 0.04, kPoor = 0.07, kBad = 0.085;
// Headroom is a margin for unforeseen inputs. Unless the result is poor, it is given up only for
// one that has this much of the error.
constexpr double kWorthHeadroom = 0.7;

// Without a `max_error`, a result that errs more than `above` spares some layers' activations:
// those whose share of the error is `bargain` times their share of the work, up to so much of the
// work.
struct Sparing {
  double above, bargain, work;
};
constexpr Sparing kSparings[] = {{kFair, 1.5, 0.25}, {kBad, 0.6, 0.5}};
// A larger model gets only the first, and by its layers' own errors: trials would take minutes.
constexpr int64_t kMostWeightsToTry = 8 << 20;

// A layer's move to its next width.
struct Widening {
  size_t layer;
  Width to;
};

double error_in(const Candidate& candidate) {
  return candidate.deviation ? candidate.deviation->error() : 0;
}

double bound_of(const Candidate& candidate) {
  return candidate.deviation ? candidate.deviation->bound() : HUGE_VAL;
}

class Search {
 public:
  Search(Workshop& workshop, Subject& subject, Staging& staging)
      : workshop_(workshop), subject_(subject), staging_(staging), layers_(subject.layers) {
    for (const Layer& layer : layers_) {
      weights_ += layer.weights;
      work_ += layer.work;
    }
    if (work_ > 0)
      judges_ =
          std::clamp(static_cast<int64_t>(kJudgingWork / work_), kFewestToJudge, kMostToJudge);
  }

  Candidate run() {
    Candidate chosen;
    const bool has_ranges =
        std::ranges::any_of(layers_, [](const Layer& layer) { return is_coded(layer.widths[0]); });
    const bool has_bound = workshop_.options().max_error.has_value();
    if (has_ranges) {
      chosen = with_best_headroom();
      if (!has_bound && error_in(chosen) > kFair) chosen = spare_the_worst(chosen);
      chosen.deviation = subject_.compare(chosen.path, kHeldOut);
    } else {
      chosen = narrowest(kHeldOut);
    }
    return !has_bound || meets(chosen) ? chosen : widen(chosen);
  }

 private:
  std::vector<Width> widths_after(std::span<const Widening> widenings) const {
    std::vector<Width> widths;
    widths.reserve(layers_.size());
    for (const Layer& layer : layers_) widths.push_back(layer.widths[0]);
    for (const Widening& each : widenings) widths[each.layer] = each.to;
    return widths;
  }

  Candidate attempt(std::vector<Width> widths, int64_t most_samples) {
    Candidate candidate{std::move(widths), staging_.fresh_path()};
    candidate.float_operators = subject_.write(candidate.widths, candidate.path);
    candidate.deviation = subject_.compare(candidate.path, most_samples);
    return candidate;
  }

  // Another has taken its place on the disk.
  Candidate restored(Candidate candidate) {
    subject_.write(candidate.widths, staging_.fresh_path());
    return candidate;
  }

  Candidate narrowest(int64_t most_samples) {
    const int64_t layers = std::ssize(layers_);
    for (int64_t i = 0; i < layers; ++i) {
      workshop_.show("rounding weights", i, layers);
      subject_.error_of(i, layers_[i].widths[0]);
    }
    workshop_.show("rounding weights", layers, layers);
    workshop_.show("measuring", 0, 1);
    Candidate candidate = attempt(widths_after({}), most_samples);
    workshop_.show("measuring", 1, 1);
    return candidate;
  }

  Candidate with_best_headroom() {
    const int64_t samples = std::max(judges_, subject_.held_out);
    Candidate best = narrowest(samples);
    Headroom headroom = Headroom::ample;
    for (const Headroom to : {Headroom::usual, Headroom::tight}) {
      const double error = error_in(best);
      if (error <= (to == Headroom::usual ? kGood : kPoor)) break;
      subject_.set_headroom(to);
      Candidate other = narrowest(samples);
      if (error_in(other) >= error * (error > kPoor ? 1 : kWorthHeadroom)) {
        subject_.set_headroom(headroom);
        return restored(std::move(best));
      }
      best = std::move(other);
      headroom = to;
    }
    return best;
  }

  bool meets(const Candidate& candidate) const {
    return bound_of(candidate) <= workshop_.options().max_error;
  }

  double own_noise(size_t layer, Width width) {
    return std::pow(subject_.error_of(layer, width), 2);
  }

  // For each layer, the outputs' squared error over the square of its own, when only it is narrow.
  std::vector<double> sensitivities() {
    // It keeps the order by the layers' own errors where the outputs show nothing.
    constexpr double kLeast = 1e-12;
    std::vector<double> result;
    const int64_t layers = std::ssize(layers_), each = ceil_div(layers, kMostTrials);
    for (int64_t first = 0; first < layers; first += each) {
      workshop_.show("trying layers", first, layers);
      std::vector<Width> widths(layers, Width::source);
      const int64_t end = std::min(first + each, layers);
      double own = kLeast;
      for (int64_t i = first; i < end; ++i) {
        widths[i] = layers_[i].widths[0];
        own += own_noise(i, widths[i]);
      }
      const double error = error_in(attempt(widths, judges_));
      result.resize(end, (std::pow(std::min(error, 1e6), 2) + kLeast) / own);
    }
    workshop_.show("trying layers", layers, layers);
    return result;
  }

  // `noise` is what each layer adds to the outputs' squared `error`, in any unit.
  std::vector<Widening> bargains(const Sparing& sparing, std::span<const double> noise,
                                 double error) const {
    std::multimap<double, size_t, std::greater<>> by_worth;
    double total = 0;
    for (size_t i = 0; i < layers_.size(); ++i) {
      total += noise[i];
      // Sparing the activations would not mend weights of 4 bits.
      if (layers_[i].widths[0] == Width::coded_int8)
        by_worth.emplace(noise[i] / layers_[i].work, i);
    }
    std::vector<Widening> spared;
    double left = total, work = 0;
    for (const auto& [worth, i] : by_worth) {
      // The less poor the rest is, the better the bargain must be.
      const double poorness = std::min(error * std::sqrt(left / total) / kPoor, 1.0);
      if (worth * std::pow(poorness, 4) < sparing.bargain * total / work_) break;
      if (work + layers_[i].work > sparing.work * work_) continue;
      work += layers_[i].work;
      left -= noise[i];
      spared.push_back({i, Width::int8});
    }
    return spared;
  }

  Candidate spare_the_worst(Candidate best) {
    const bool is_small = weights_ <= kMostWeightsToTry;
    std::vector<double> noise = is_small ? sensitivities() : std::vector<double>(layers_.size(), 1);
    for (size_t i = 0; i < layers_.size(); ++i) noise[i] *= own_noise(i, layers_[i].widths[0]);
    const double error = error_in(best);
    for (const Sparing& sparing : std::span(kSparings).first(is_small ? 2 : 1)) {
      const std::vector<Widening> spared = bargains(sparing, noise, error);
      if (error_in(best) <= sparing.above || spared.empty()) continue;
      constexpr double kClearlyLess = 0.95;
      Candidate wider = attempt(widths_after(spared), std::max(judges_, subject_.held_out));
      if (error_in(wider) < kClearlyLess * error_in(best)) best = std::move(wider);
    }
    return restored(std::move(best));
  }

  // By the error that they are expected to take off the outputs, for the size and the time that
  // they cost. They end before half of the weights are as they were.
  std::vector<Widening> widenings() {
    const std::vector<double> sensitivity = sensitivities();
    std::multimap<double, Widening, std::greater<>> by_worth;
    for (size_t i = 0; i < layers_.size(); ++i) {
      const auto& [name, type, weights, widths, work] = layers_[i];
      const double cost = static_cast<double>(weights) / static_cast<double>(weights_) +
                          (work > 0 ? work / work_ : 0) + 1 / static_cast<double>(layers_.size());
      double worth = HUGE_VAL;
      for (size_t k = 1; k < widths.size(); ++k) {
        worth = std::min(worth, sensitivity[i] * own_noise(i, widths[k - 1]) / cost);
        by_worth.emplace(worth, Widening{i, widths[k]});
      }
    }
    std::vector<Widening> all;
    int64_t spare = weights_ / 2;
    for (const auto& [worth, widening] : by_worth) {
      const int64_t taken = widening.to == Width::source ? layers_[widening.layer].weights : 0;
      if (taken > spare) continue;
      spare -= taken;
      all.push_back(widening);
    }
    return all;
  }

  Candidate widen(const Candidate& narrowest) {
    const std::vector<Widening> all = widenings();
    const auto first = [&](size_t count) {
      return attempt(widths_after(std::span(all).first(count)), kHeldOut);
    };
    size_t fails = 0, suffices = all.size();
    const auto rounds = static_cast<int64_t>(std::bit_width(all.size())) + 1;
    workshop_.show("widening", 0, rounds);
    Candidate chosen = first(suffices);
    if (!meets(chosen)) {
      fail(Error::Kind::argument,
           "a max_error of {} cannot be met: the error on held-out data is up to {:.2g} as asked, "
           "and still {:.2g} with all layers wider and up to half of the weights as they were",
           workshop_.options().max_error.value_or(0), bound_of(narrowest), bound_of(chosen));
    }
    for (int64_t round = 1; suffices - fails > 1; ++round) {
      workshop_.show("widening", round, rounds);
      const size_t middle = (fails + suffices) / 2;
      Candidate candidate = first(middle);
      (meets(candidate) ? suffices : fails) = middle;
      if (suffices == middle) chosen = std::move(candidate);
    }
    workshop_.show("widening", rounds, rounds);
    return restored(std::move(chosen));
  }

  Workshop& workshop_;
  Subject& subject_;
  Staging& staging_;
  const std::vector<Layer>& layers_;
  int64_t weights_ = 0;
  double work_ = 0;
  int64_t judges_ = kFewestToJudge;
};

}  // namespace

Candidate search(Workshop& workshop, Subject& subject, Staging& staging) {
  return Search(workshop, subject, staging).run();
}

}  // namespace rabbet::tune
