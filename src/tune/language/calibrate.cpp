#include "tune/language/calibrate.h"

#include <cmath>

#include "base/error.h"
#include "formats/decoder/lower.h"
#include "ir/evaluate.h"

namespace rabbet::tune {
namespace {

using decoder::Module;

// Moments take the square of this many columns, and their factors the cube.
constexpr int64_t kWidestMoments = 2048;
// No channel's factor is further from 1, so that values stay well within float16.
constexpr double kLargestFactor = 16;

// From ids and the residual, to what the four products multiply and then the next residual.
class LayerFunction : public Function {
 public:
  LayerFunction(const FloatModel& model, size_t index) : model_(model), index_(index) {}

  std::vector<Value> lower(Builder& /*builder*/, std::span<const Value> inputs) const override {
    const decoder::LayerValues values =
        decoder::lower_layer(model_.settings, model_.weights, index_, inputs[0], inputs[1]);
    return {values.qkv_input, values.attended, values.gate_up_input, values.gated, values.residual};
  }
  uint64_t varying_axes(size_t /*input*/) const override { return 0; }

 private:
  const FloatModel& model_;
  size_t index_;
};

// Matrices with a common input, and the module whose last rows make that input's channels.
struct Site {
  std::span<const Module> readers;
  const Module& maker;
  int64_t channels;  // Of the maker. Heads that share values repeat them.
  Moments moments;
};

void add_token_rows(const Tensor& inputs, Moments& moments) {
  for (int64_t first = 0; first < inputs.size(); first += moments.depth())
    moments.add(inputs.as<float>().subspan(first, moments.depth()));
}

class LayerCalibration {
 public:
  LayerCalibration(Workshop& workshop, FloatModel& model, Matrices& matrices, size_t index)
      : workshop_(workshop),
        model_(model),
        matrices_(matrices),
        function_(model, index),
        sites_(sites_of(model.weights.layers[index])) {}

  // Each residual is replaced by the next.
  void observe(std::span<const TokenWindow> windows, std::span<Tensor> residuals) {
    // The layer's packed weights end with these.
    Compiler compiler(workshop_.run_options());
    PlanCache plans;
    Runner runner(compiler, plans, 0);
    for (size_t i = 0; i < windows.size(); ++i) {
      const Tensor ids = ids_of(windows[i]);
      const std::array<const Tensor*, 2> inputs{&ids, residuals[i] ? &residuals[i] : &ids};
      const std::vector<Tensor> values = runner.run_into_new(function_, inputs);
      for (size_t k = 0; k < sites_.size(); ++k) add_token_rows(values[k], sites_[k].moments);
      residuals[i] = values.back();
    }
    for (Site& site : sites_) {
      site.moments.finish();
      for (const double square : site.moments.mean_squares()) {
        if (!std::isfinite(square))
          fail("the inputs of '{}' are not finite on this text", site.readers[0].name);
      }
    }
  }

  void round(Width width) {
    const auto has_blocks = [&](const Site& site) {
      return site.moments.depth() % format_of(width)->values == 0;
    };
    for (const Site& site : sites_) {
      if (has_blocks(site)) equalise(site);
    }
    for (const Site& site : sites_) {
      for (const Module& reader : site.readers) {
        if (has_blocks(site)) matrices_.at(reader.name).calibrate(width, site.moments);
      }
    }
  }

 private:
  std::array<Site, 4> sites_of(const decoder::LayerWeights& layer) const {
    const decoder::Settings& s = model_.settings;
    const auto site = [&](std::span<const Module> readers, const Module& maker, int64_t channels) {
      const int64_t depth = readers[0].weight.shape[1];
      return Site{readers, maker, channels, Moments(workshop_, 1, 1, depth, kWidestMoments)};
    };
    return {site(layer.qkv, layer.attention_norm, s.width),
            site({&layer.attention_output, 1}, layer.qkv.back(), s.groups * s.head_size),
            site(layer.gate_up, layer.feed_forward_norm, s.width),
            site({&layer.down, 1}, layer.gate_up.back(), s.inner_width)};
  }

  int64_t channel_of(const Site& site, int64_t column) const {
    const int64_t size = model_.settings.head_size, repeats = site.moments.depth() / site.channels;
    return column / size / repeats * size + column % size;
  }

  // With columns times f and inputs over f, a block's step goes with the root of the sum of
  // (w f)^2, and its noise meets the sum of (x / f)^2. Their product is least where f^2 = x / w.
  // Feeding errors on makes up for much of a strong input, and then the root of that f does best.
  std::vector<double> channel_factors(const Site& site) const {
    std::vector<double> inputs(site.channels), weights(site.channels);
    for (const Module& reader : site.readers) {
      const std::vector<float>& squares = matrices_.at(reader.name).column_squares();
      for (int64_t k = 0; k < site.moments.depth(); ++k) {
        inputs[channel_of(site, k)] += site.moments.mean_squares()[k];
        weights[channel_of(site, k)] += squares[k];
      }
    }
    constexpr double kPower = 0.125, kTiny = 1e-30;  // The power is that of the mean squares.
    std::vector<double> factors(site.channels);
    double mean = 0;
    for (int64_t c = 0; c < site.channels; ++c) {
      factors[c] = kPower * std::log((inputs[c] + kTiny) / (weights[c] + kTiny));
      mean += factors[c] / static_cast<double>(site.channels);
    }
    for (double& factor : factors)
      factor = std::clamp(std::exp(factor - mean), 1 / kLargestFactor, kLargestFactor);
    return factors;
  }

  void equalise(const Site& site) {
    const std::vector<double> factors = channel_factors(site);
    std::vector<float> of_columns(site.moments.depth()), inverses(site.channels);
    for (int64_t k = 0; k < site.moments.depth(); ++k) {
      of_columns[k] = static_cast<float>(factors[channel_of(site, k)]);
      inverses[channel_of(site, k)] = 1 / of_columns[k];
    }
    for (const Module& reader : site.readers) matrices_.at(reader.name).scale_columns(of_columns);

    const Module& maker = site.maker;
    const int64_t first = maker.weight.shape[0] - site.channels;
    if (maker.weight.shape.size() == 1) {
      scale_vector(maker.name + ".weight", first, inverses);
    } else {
      matrices_.at(maker.name).scale_rows(first, inverses);
    }
    if (maker.bias.data) scale_vector(maker.name + ".bias", first, inverses);
  }

  void scale_vector(const std::string& name, int64_t first, std::span<const float> factors) {
    StoredTensor& vector = model_.tensors.at(name);
    std::vector<double> numbers = to_reals(vector.data.load());
    for (const float factor : factors) numbers[first++] *= factor;
    vector.data = Constant::of(from_reals(DType::f32, vector.shape, numbers));
  }

  Workshop& workshop_;
  FloatModel& model_;
  Matrices& matrices_;
  LayerFunction function_;
  std::array<Site, 4> sites_;
};

}  // namespace

Tensor ids_of(const TokenWindow& window) {
  return from_integers(DType::i64, {1, std::ssize(window)}, Dims(window.begin(), window.end()));
}

void calibrate_layers(Workshop& workshop, FloatModel& model, Matrices& matrices,
                      std::span<const TokenWindow> windows, Width width) {
  std::vector<Tensor> residuals(windows.size());
  const int64_t layers = std::ssize(model.weights.layers);
  for (int64_t index = 0; index < layers; ++index) {
    workshop.show("calibrating", index, layers);
    LayerCalibration layer(workshop, model, matrices, index);
    layer.observe(windows, residuals);
    layer.round(width);
  }
  workshop.show("calibrating", layers, layers);
}

}  // namespace rabbet::tune
