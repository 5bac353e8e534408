#include "tune/language/matrix.h"

#include <cmath>
#include <cstring>

#include "base/small_float.h"
#include "base/watch.h"
#include "formats/decoder/rounded.h"
#include "ir/evaluate.h"
#include "ir/slices.h"
#include "tune/language/blocks.h"

namespace rabbet::tune {
namespace {

// An embedding may take gigabytes as float32, so only about so many weights are widened at a time.
constexpr int64_t kSlab = 1 << 22;

// Writes the weights as float16 or float32, and gives the values that those stand for.
Tensor round_to_floats(const Tensor& weights, DType dtype, void* to) {
  if (dtype == DType::f32) {
    std::memcpy(to, weights.data(), weights.bytes());
    return weights;
  }
  auto* code = static_cast<uint16_t*>(to);
  for (const float weight : weights.as<float>()) *code++ = encode_float<kFloat16>(weight);
  Tensor rounded(DType::f32, weights.shape());
  decoder::widen(Tensor(dtype, weights.shape(), to), rounded.as<float>().data());
  return rounded;
}

}  // namespace

const BlockFormat* format_of(Width width) {
  if (width == Width::int4) return find_block_format("Q4_0");
  if (width == Width::int6) return find_block_format("Q6_K");
  return width == Width::int8 ? find_block_format("Q8_0") : nullptr;
}

Matrix::Matrix(Workshop& workshop, StoredTensor source)
    : workshop_(workshop), source_(std::move(source)) {}

int64_t Matrix::slab_rows() const { return ceil_div(kSlab, depth()); }

Tensor Matrix::floats(int64_t first, int64_t count) const {
  check_watch();
  Tensor weights(DType::f32, {count, depth()});
  float* weight = weights.as<float>().data();
  decoder::widen(Slicer(source_.data, Dims{0}).slice(first, count).load(), weight);
  for (int64_t row = first; !column_factors_.empty() && row < first + count; ++row) {
    const float own = row_factors_[row];
    for (const float factor : column_factors_) *weight++ *= own * factor;
  }
  return weights;
}

float Matrix::study() {
  column_squares_.resize(depth());
  float largest = 0;
  for (int64_t first = 0; first < rows(); first += slab_rows()) {
    const Tensor slab = floats(first, std::min(slab_rows(), rows() - first));
    const float* weight = slab.as<float>().data();
    for (int64_t row = 0; row < slab.shape()[0]; ++row) {
      for (float& sum : column_squares_) {
        const float size = std::abs(*weight++);
        sum += size * size;
        if (!(size <= largest)) largest = std::isnan(size) ? HUGE_VALF : size;
      }
    }
  }
  for (float& sum : column_squares_) sum /= static_cast<float>(rows());
  return largest;
}

void Matrix::scale_rows(int64_t first, std::span<const float> factors) {
  row_factors_.resize(rows(), 1);
  column_factors_.resize(depth(), 1);
  std::ranges::copy(factors, &row_factors_[first]);
}

void Matrix::scale_columns(std::span<const float> factors) {
  row_factors_.resize(rows(), 1);
  column_factors_.assign(factors.begin(), factors.end());
}

void Matrix::calibrate(Width width, const Moments& moments) {
  examples_ = Tensor(DType::f32, moments.examples().shape());
  const float* input = moments.examples().as<float>().data();
  for (float *to = examples_.as<float>().data(), *end = to + examples_.size(); to != end;) {
    for (const float factor : column_factors_) *to++ = *input++ / factor;
  }
  versions_[width] = make(width, &moments);
}

bool Matrix::is_as_stored(Width width) const {
  return column_factors_.empty() && type_at(width).dtype == source_.data.type().dtype;
}

Type Matrix::type_at(Width width) const {
  if (const BlockFormat* format = format_of(width))
    return {DType::u8, {rows(), depth() / format->values * format->bytes}};
  if (width == Width::f16) return {DType::f16, source_.shape};
  // Weights with factors would be rounded again in their own type.
  const DType own = source_.data.type().dtype;
  return {column_factors_.empty() && own != DType::f64 ? own : DType::f32, source_.shape};
}

Matrix::Version Matrix::make(Width width, const Moments* moments) const {
  const Type type = type_at(width);
  Tensor data(type.dtype, type.shape);
  std::memset(data.data(), 0, data.bytes());
  const size_t row_bytes = data.bytes() / rows();
  // The moments are factored for each slab.
  const int64_t step = moments != nullptr ? rows() : slab_rows();
  double squares = 0;
  for (int64_t first = 0; first < rows(); first += step) {
    const int64_t count = std::min(step, rows() - first);
    const Tensor weights = floats(first, count);
    const std::span to(static_cast<uint8_t*>(data.data()) + first * row_bytes, count * row_bytes);
    const BlockFormat* format = format_of(width);
    const RoundingInputs inputs{moments, column_factors_};
    const Tensor rounded = format != nullptr
                               ? round_to_blocks(workshop_, weights, *format, inputs, to)
                               : round_to_floats(weights, type.dtype, to.data());
    if (type.dtype == DType::f32) continue;
    const double error = layer_error(workshop_, weights, rounded, examples_);
    squares += error * error * static_cast<double>(count);
  }
  return {data, std::sqrt(squares / static_cast<double>(rows()))};
}

// Floats are large and quickly made, so they are not kept.
const Matrix::Version& Matrix::version(Width width) {
  if (!versions_.contains(width)) {
    Version& made = versions_[width] = make(width);
    if (format_of(width) == nullptr) made.data = {};
  }
  return versions_[width];
}

double Matrix::error(Width width) { return is_as_stored(width) ? 0 : version(width).error; }

StoredTensor Matrix::stored(Width width) {
  if (is_as_stored(width)) return source_;
  const BlockFormat* format = format_of(width);
  const auto data = [=, this] {
    return format != nullptr ? version(width).data : make(width).data;
  };
  return {source_.shape, Constant::decoded(type_at(width), data), format};
}

}  // namespace rabbet::tune
