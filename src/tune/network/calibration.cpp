#include "tune/network/calibration.h"

#include "base/error.h"
#include "tune/network/probe.h"

namespace rabbet::tune {
namespace {

// The most columns whose errors feed into each other. 8 bits leave too little error to pay for
// more.
constexpr int64_t kWidestFor8Bits = 640, kWidestFor4Bits = 1536;
// The rows of a product that are drawn from each sample, and at least from all.
constexpr int64_t kRowsOfSample = 192, kRowsOfAll = 8192;

class Calibrator {
 public:
  Calibrator(Workshop& workshop, const Survey& survey) : workshop_(workshop), survey_(survey) {}

  // Products that read the same rows share their moments.
  void watch(const Weights& weights, const Product& product) {
    const uint64_t window = product.window ? hash(Conv{*product.window, product.groups}) : 0;
    std::shared_ptr<Moments>& moments = shared_[mix(mix(window, product.x), weights.depth)];
    if (!moments) {
      const int64_t each = product.channels / product.groups;
      const bool is_narrow = workshop_.options().weights == "int4";
      moments = std::make_shared<Moments>(workshop_, product.groups, weights.depth / each, each,
                                          is_narrow ? kWidestFor4Bits : kWidestFor8Bits);
      readers_.emplace_back(position(product.x), &product);
    }
    result_.moments[product.node] = moments;
  }

  void watch(const Origin& origin, const Labels& labels) {
    const Spread spread(labels.axis(origin.tensor), std::ssize(labels.of(origin.tensor)));
    spreads_.emplace_back(position(origin.seen),
                          &result_.spreads.emplace(origin.tensor, spread).first->second);
  }

  Calibration run(const Source& source, const Samples& samples) {
    if (wanted_.empty()) return {};
    Probe probe(workshop_, source, survey_.writer().listing, wanted_);
    const int64_t size = std::ssize(samples.calibration),
                  total = spreads_.empty() ? size : 2 * size;
    for (int64_t turn = 0; turn < total; ++turn) {
      workshop_.show("calibrating", turn, total);
      if (turn == size) probe.reset();
      const Samples::Entry& entry = samples.calibration[turn % size];
      with_sample(entry.number, [&] {
        const std::vector<Tensor> tensors = probe.run(samples[entry]);
        if (turn < size) return measure(tensors, std::max(kRowsOfSample, kRowsOfAll / size));
        workshop_.in_parallel(std::ssize(spreads_), [&](int64_t i) {
          spreads_[i].second->count(tensors[spreads_[i].first]);
        });
      });
    }
    for (const auto& [key, moments] : shared_) moments->finish();
    workshop_.show("calibrating", total, total);
    return std::move(result_);
  }

 private:
  size_t position(TensorId id) {
    const size_t found = positions_.emplace(id, wanted_.size()).first->second;
    if (found == wanted_.size()) wanted_.push_back(id);
    return found;
  }

  void check_finite(bool is_finite, size_t position) const {
    if (is_finite) return;
    fail(Error::Kind::argument, "it makes the tensor '{}' infinite or NaN",
         survey_.tensors()[wanted_[position]].name);
  }

  void measure(std::span<const Tensor> tensors, int64_t most_rows) {
    workshop_.in_parallel(std::ssize(spreads_), [&](int64_t i) {
      const auto& [position, spread] = spreads_[i];
      check_finite(spread->widen(tensors[position]), position);
    });
    for (const auto& [position, product] : readers_) {
      Moments& moments = *result_.moments[product->node];
      add_rows(moments, tensors[position], product->x_axis, product->window, most_rows);
      check_finite(
          std::ranges::all_of(moments.mean_squares(), [](double x) { return std::isfinite(x); }),
          position);
    }
  }

  Workshop& workshop_;
  const Survey& survey_;
  Dims wanted_;
  std::map<TensorId, size_t> positions_;  // Among those.
  std::map<uint64_t, std::shared_ptr<Moments>> shared_;
  std::vector<std::pair<size_t, const Product*>> readers_;
  std::vector<std::pair<size_t, Spread*>> spreads_;
  Calibration result_;
};

}  // namespace

Calibration calibrate(Workshop& workshop, const Source& source, const Survey& survey,
                      const Samples& samples, std::span<const Weights> layers,
                      std::span<const Origin> origins, const Labels* labels) {
  Calibrator calibrator(workshop, survey);
  for (const Weights& weights : layers) {
    for (const Product& product : weights.products) calibrator.watch(weights, product);
  }
  for (const Origin& origin : origins) calibrator.watch(origin, *labels);
  return calibrator.run(source, samples);
}

}  // namespace rabbet::tune
