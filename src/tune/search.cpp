#include "tune/search.h"

#include <bit>
#include <cmath>

#include "base/error.h"

namespace rabbet::tune {
namespace {

// Beyond so many layers, neighbours are tried together, so that the time does not go with the
// square of a model's size.
constexpr int64_t kMostTrials = 48;
constexpr int64_t kTrialSamples = 4, kAllSamples = INT64_MAX;

// A layer's move to its next width.
struct Widening {
  size_t layer;
  Width to;
};

class Search {
 public:
  Search(Workshop& workshop, Subject& subject, Staging& staging)
      : workshop_(workshop), subject_(subject), staging_(staging), layers_(subject.layers) {}

  Candidate run() {
    for (size_t i = 0; i < layers_.size(); ++i) {
      workshop_.show("rounding weights", static_cast<int64_t>(i), std::ssize(layers_));
      subject_.error_of(i, layers_[i].widths[0]);
    }
    workshop_.show("rounding weights", std::ssize(layers_), std::ssize(layers_));
    workshop_.show("measuring", 0, 1);
    Candidate narrowest = attempt(widths_after({}), kAllSamples);
    workshop_.show("measuring", 1, 1);
    return !workshop_.options().max_error || meets(narrowest) ? narrowest : widen(narrowest);
  }

 private:
  std::vector<Width> widths_after(std::span<const Widening> widenings) const {
    std::vector<Width> widths;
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

  static double bound_of(const Candidate& candidate) {
    return candidate.deviation ? candidate.deviation->bound() : HUGE_VAL;
  }
  bool meets(const Candidate& candidate) const {
    return bound_of(candidate) <= workshop_.options().max_error;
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
        own += std::pow(subject_.error_of(i, widths[i]), 2);
      }
      const double error = attempt(widths, kTrialSamples).deviation.value_or(Deviation()).error();
      result.resize(end, (std::pow(std::min(error, 1e6), 2) + kLeast) / own);
    }
    workshop_.show("trying layers", layers, layers);
    return result;
  }

  // From the most useful on. They end before half of the weights are as they were.
  std::vector<Widening> widenings() {
    const std::vector<double> sensitivity = sensitivities();
    std::multimap<double, Widening, std::greater<>> by_gain;
    int64_t spare = 0;
    for (size_t i = 0; i < layers_.size(); ++i) {
      const std::vector<Width>& widths = layers_[i].widths;
      double gain = HUGE_VAL;  // The squared error that a move is expected to take off the outputs.
      for (size_t k = 1; k < widths.size(); ++k) {
        // All of its error counts: what the next width leaves can be taken off after it.
        gain = std::min(gain, sensitivity[i] * std::pow(subject_.error_of(i, widths[k - 1]), 2));
        by_gain.emplace(gain, Widening{i, widths[k]});
      }
      spare += layers_[i].weights;
    }
    spare /= 2;
    std::vector<Widening> all;
    for (const auto& [gain, widening] : by_gain) {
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
      return attempt(widths_after(std::span(all).first(count)), kAllSamples);
    };
    size_t fails = 0, suffices = all.size();
    const auto rounds = static_cast<int64_t>(std::bit_width(all.size())) + 1;
    workshop_.show("widening", 0, rounds);
    if (const Candidate widest = first(suffices); !meets(widest)) {
      fail(Error::Kind::argument,
           "a max_error of {} cannot be met: the error on held-out data is up to {:.2g} as asked, "
           "and still {:.2g} with all layers wider and up to half of the weights as they were",
           workshop_.options().max_error.value_or(0), bound_of(narrowest), bound_of(widest));
    }
    for (int64_t round = 1; suffices - fails > 1; ++round) {
      workshop_.show("widening", round, rounds);
      const size_t middle = (fails + suffices) / 2;
      (meets(first(middle)) ? suffices : fails) = middle;
    }
    Candidate chosen = first(suffices);
    workshop_.show("widening", rounds, rounds);
    return chosen;
  }

  Workshop& workshop_;
  Subject& subject_;
  Staging& staging_;
  const std::vector<Layer>& layers_;
};

}  // namespace

Candidate search(Workshop& workshop, Subject& subject, Staging& staging) {
  return Search(workshop, subject, staging).run();
}

}  // namespace rabbet::tune
