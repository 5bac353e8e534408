#include "tune/network/narrowed.h"

#include "ir/value_ops.h"
#include "tune/rounding.h"

namespace rabbet::tune {
namespace {

Grid grid_of(Width width, const Writer::Traits& traits, const Weights& weights,
             const Codes* codes) {
  if (width == Width::int4) return {-8, 7, kBlock, traits.has_negative_scales, traits.block_scales};
  if (width == Width::coded_int4) return {-7, 7};
  Grid grid{-127, 127};
  if (width != Width::coded_int8) return grid;
  const Product& product = weights.products[0];
  const bool is_depthwise =
      product.window && product.groups == product.channels && product.groups == weights.rows;
  grid.bounds_pairs =
      traits.bounds_pairs && bits_of(codes->code(product.x).dtype) == 8 && !is_depthwise;
  return grid;
}

// For each column of each group, the factor of the channel that it meets.
std::vector<float> column_factors(const Weights& weights, const Codes& codes) {
  const Product& product = weights.products[0];
  const std::vector<float> factors = codes.factors(product.x);
  std::vector<float> result;
  for (int64_t row = 0; row < weights.rows; row += weights.rows / product.groups) {
    for (int64_t k = 0; k < weights.depth; ++k)
      result.push_back(factors[weights.channel(product, row, k) % factors.size()]);
  }
  return result;
}

// `tensor` is runs of `depth` elements, an equal number for each group.
Tensor with_columns(const Tensor& tensor, std::span<const float> factors,
                    const std::function<float(float x, float factor)>& change) {
  Tensor result(DType::f32, tensor.shape());
  const int64_t depth = tensor.shape().back();
  const int64_t each = tensor.size() / std::ssize(factors) * depth;
  for (int64_t first = 0; first < tensor.size(); first += depth) {
    const float *from = &tensor.as<float>()[first], *factor = &factors[first / each * depth];
    float* to = &result.as<float>()[first];
    for (int64_t k = 0; k < depth; ++k) to[k] = change(from[k], factor[k]);
  }
  return result;
}

// A bias counts in steps of the input's scale times the row's, and must leave room in 32 bits for
// the sum. Runtimes also refuse a step that is a minute share of the result's.
std::vector<float> least_scales(const Weights& weights, const Codes& codes) {
  constexpr double kLargestBias = 0x1p29, kLeastShare = 0x1p-28;
  std::vector<float> least(weights.rows);
  for (const Product& product : weights.products) {
    const double step = codes.has_code(product.y) ? codes.code(product.y).scale : 0;
    for (int64_t row = 0; row < weights.rows; ++row) {
      const double bias = product.bias.empty() ? 0 : std::abs(product.bias[row]);
      const double unit = std::max(bias / kLargestBias, step * kLeastShare);
      least[row] = std::max(least[row], static_cast<float>(unit / codes.code(product.x).scale));
    }
  }
  return least;
}

std::vector<double> corrected_bias(const Product& product, const Moments& moments,
                                   const Tensor& matrix, const Tensor& rounded) {
  std::vector<double> bias = product.bias;
  const int64_t depth = moments.depth(), group_rows = matrix.shape()[0] / moments.groups();
  for (int64_t row = 0; row < std::ssize(bias); ++row) {
    const float *w = &matrix.as<float>()[row * depth], *v = &rounded.as<float>()[row * depth];
    const double* mean = &moments.means()[row / group_rows * depth];
    for (int64_t k = 0; k < depth; ++k) bias[row] += (w[k] - v[k]) * mean[k];
  }
  return bias;
}

Edition::Tensor stored_form(const Weights& weights, const Grid& grid, const Rounded& rounded) {
  const bool is_nibbles = grid.high < 8;
  Tensor codes = weights.as_stored(rounded.codes);
  if (is_nibbles) {
    Tensor nibbles(DType::i4, codes.shape());
    for (int64_t i = 0; i < codes.size(); ++i)
      nibbles.as<uint8_t>()[i] = codes.as<uint8_t>()[i] & 15;
    codes = std::move(nibbles);
  }
  const Tensor scales = grid.block > 0 ? weights.as_stored(rounded.scales) : rounded.scales;
  return {.like = weights.tensor,
          .dtype = codes.dtype(),
          .data = codes,
          .scales = {scales.as<float>().begin(), scales.as<float>().end()},
          .axis = grid.block > 0 ? weights.order.back() : weights.order.front(),
          .block = grid.block};
}

Narrowed in_float16(Workshop& workshop, const Weights& weights, const Tensor& examples) {
  Builder builder;
  const Value halves = cast(builder.constant(weights.constant), DType::f16);
  Narrowed result{{weights.tensor, DType::f16, halves.constant().load()}};
  Weights rounded = weights;
  rounded.constant = Constant::of(result.weights.data);
  result.error = layer_error(workshop, weights.matrix(), rounded.matrix(), examples);
  return result;
}

}  // namespace

Narrowed narrow(Workshop& workshop, const Writer::Traits& traits, const Weights& weights,
                Width width, const Calibration& calibration, const Codes* codes) {
  const Moments* moments =
      weights.products.empty() ? nullptr : calibration.moments.at(weights.products[0].node).get();
  const Tensor examples = moments ? moments->examples() : Tensor();
  if (width == Width::f16) return in_float16(workshop, weights, examples);

  const Tensor matrix = weights.matrix();
  const Grid grid = grid_of(width, traits, weights, codes);
  // What suits one reader's inputs may not suit another's.
  RoundingInputs inputs{.moments = weights.is_shared ? nullptr : moments};
  Rounded rounded;
  Tensor effective, coded;
  if (is_coded(width)) {
    const std::vector<float> factors = column_factors(weights, *codes);
    const std::vector<float> least = least_scales(weights, *codes);
    inputs.divisors = factors;
    inputs.least_scales = least;
    rounded =
        round_weights(workshop, with_columns(matrix, factors, std::multiplies()), grid, inputs);
    effective = with_columns(rounded.decoded(), factors, std::divides());
    const Code& code = codes->code(weights.products[0].x);
    coded = with_columns(examples, factors, [&](float x, float factor) {
      return static_cast<float>(decoded(code, encoded(code, x / factor))) * factor;
    });
  } else {
    if (width == Width::int8 && !weights.is_table && !weights.is_shared)
      inputs.taps = weights.depth / weights.constant.type().shape[weights.order.back()];
    rounded = round_weights(workshop, matrix, grid, inputs);
    effective = rounded.decoded();
  }
  Narrowed result{stored_form(weights, grid, rounded)};
  for (const Product& product : weights.products) {
    result.biases.push_back(
        corrected_bias(product, *calibration.moments.at(product.node), matrix, effective));
  }
  result.error = layer_error(workshop, matrix, effective, examples, coded);
  return result;
}

}  // namespace rabbet::tune
