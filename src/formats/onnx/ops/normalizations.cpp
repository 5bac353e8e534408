// Normalizations.
#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/norms.h"

namespace rabbet::onnx {
namespace {

double epsilon_of(const Call& call, double fallback = 1e-5F) {
  return call.real("epsilon", fallback);
}

// A parameter with one value a channel, or with `spatial` off one for each element of a sample.
Value per_channel(Value parameter, Value x) {
  if (x.rank() < 2) return parameter;
  expect_min_rank(x, parameter.rank() + 1, "the input");
  return reshape(parameter,
                 joined(joined({1}, parameter.shape()), Dims(x.rank() - 1 - parameter.rank(), 1)));
}

Results batch_norm(const Call& call) {
  const Value x = call[0];
  const DType working = working_type(x.dtype());
  const auto parameter = [&](size_t input) { return per_channel(cast(call[input], working), x); };
  const auto normalized = [&](Value center, Value variance) {
    const Value scale = parameter(1) / sqrt(variance + epsilon_of(call));
    return x * cast(scale, x.dtype()) + cast(parameter(2) - center * scale, x.dtype());
  };
  if (!call.flag("training_mode")) return normalized(parameter(3), parameter(4));

  const Dims axes = joined({0}, axes_between(2, x.rank()));
  const Value center = mean(widened(x), axes), deviation = widened(x) - center;
  const Value variance = mean(deviation * deviation, axes);
  const double momentum = call.real("momentum", 0.9F);
  const auto running = [&](size_t input, Value current) {
    const Value next = parameter(input) * momentum + current * (1 - momentum);
    return cast(reshape(next, call[input].shape()), call[input].dtype());
  };
  return {normalized(center, variance), running(3, center), running(4, variance)};
}

// x[N,C,...] with its channels in groups, and each group normalized. The other axes stay apart, so
// that channels may stay last.
Value normalized_groups(const Call& call, Value x, Extent groups) {
  const Extents shape = joined({x.dim(0), groups, x.dim(1) / groups}, x.shape().part(2, x.rank()));
  return norm(reshape(x, shape), axes_between(2, x.rank() + 1), epsilon_of(call));
}

// PyTorch writes a group norm as an instance norm of [N,groups,rest]. Gives what it reshaped.
Value before_grouping(Value x) {
  const Node* node = x.producer();
  if (node == nullptr || !node->as<Reshape>() || x.rank() != 3) return {};
  const Value whole(x.builder(), node->inputs[0]);
  const bool fits = whole.rank() >= 3 && whole.rank() <= 5 &&
                    always_equal(whole.dim(0), x.dim(0)) && x.size() > 0 &&
                    always_divides(x.dim(1), whole.dim(1));
  return fits ? whole : Value();
}

Results instance_norm(const Call& call) {
  const Value x = call[0];
  expect_min_rank(x, 3, "the input");
  const Value whole = before_grouping(x);
  const Value y = whole ? normalized_groups(call, whole, x.dim(1))
                        : norm(x, axes_between(2, x.rank()), epsilon_of(call));
  return reshape(y * per_channel(call[1], y) + per_channel(call[2], y), x.shape());
}

// Inputs 1 and 2 are the scale and the shift.
Value scaled_groups(const Call& call, Value x, std::string_view count) {
  const int64_t groups = positive(call.integer(count), count);
  if (x.dim(1) % groups != 0) fail("{} channels do not form {} groups", x.dim(1), groups);
  Value y = normalized_groups(call, x, groups);
  // Opset 18 has one scale a group, and later ones have one a channel.
  if (call[1].size() != groups) y = reshape(y, x.shape());
  return reshape(y * per_channel(call[1], y) + per_channel(call[2], y), x.shape());
}

Results group_norm(const Call& call) { return scaled_groups(call, call[0], "num_groups"); }

// With a further term [N,C] or of the input's shape, and a bias.
Results skip_group_norm(const Call& call) {
  const bool last = call.flag("channels_last", true);
  const auto in_order = [&](Value x) { return last ? channels_first(x) : x; };
  Value x = in_order(call[0]);
  if (const Value skip = call.optional(3))
    x = x + (skip.rank() == 2 ? reshape(skip, joined(skip.shape(), {1, 1})) : in_order(skip));
  if (call.optional(4)) x = x + per_channel(call[4], x);
  Value y = scaled_groups(call, cast(x, call[1].dtype()), "groups");
  y = cast(call.flag("activation") ? map(Opcode::silu, y) : y, x.dtype());
  return {last ? channels_last(y) : y, last ? channels_last(x) : x};
}

template <bool center>
Results layer_normalization(const Call& call) {
  const int64_t axis = call.integer("axis", -1);
  const Value y = layer_norm(call[0], axis, epsilon_of(call), center, call[1], call.optional(2));
  if (!call.wants(1) && !call.wants(2)) return y;
  const auto [average, inverse] = norm_statistics(call[0], axis, epsilon_of(call), center);
  const DType stash = call.dtype("stash_type", DType::f32);
  if (center) return {y, cast(average, stash), cast(inverse, stash)};
  return {y, cast(inverse, stash)};
}

template <bool center>
Results skip_layer_norm(const Call& call) {
  const Value total = plus(call[0], call.optional(center ? 4 : 3)) + call[1];
  const double epsilon = epsilon_of(call, 1e-12F);
  const Value y =
      layer_norm(total, -1, epsilon, center, call[2], center ? call.optional(3) : Value());
  if (!call.wants(1) && !call.wants(2)) return {y, {}, {}, total};
  const auto [average, inverse] = norm_statistics(total, -1, epsilon, center);
  return {y, average, inverse, total};
}

// If it is `quantized`, inputs 2 to 6 have their scales from input 8 on, and then their zero
// points.
template <bool quantized>
Results embed_layer_norm(const Call& call) {
  const auto real = [&](size_t input, Value x) {
    return quantized ? dequantize(x, reshape(call[input + 6], {}), reshape(call[input + 11], {}))
                     : x;
  };
  const auto rows = [&](size_t table, Value indices) {
    return real(table, gather(call[table], indices, 0));
  };
  const Value ids = call[0];
  expect_rank(ids, 2, "input_ids");
  const Value places =
      !quantized && call.optional(8) ? call[8] : positions(call.builder, ids.dim(1), 1, 2);
  Value total = rows(2, ids) + rows(3, places);
  if (call.optional(1)) total = total + rows(4, call[1]);
  const Value lengths = call.optional(7) ? sum(cast(equal(call[7], 1), DType::i32), {1}, false)
                                         : full(call.builder, DType::i32, {ids.dim(0)}, 0);
  return {layer_norm(total, -1, epsilon_of(call, 1e-12F), true, real(5, call[5]), real(6, call[6])),
          lengths, total};
}

// Left the standard with opset 10, but begins many published image models.
Results image_scaler(const Call& call) {
  const Value x = call[0], bias = reals(call.builder, call.reals("bias"), x.dtype());
  return x * call.real("scale", 1) + per_channel(bias, x);
}

Results mean_variance_norm(const Call& call) {
  const Dims axes = call.has("axes") ? call.integers("axes") : Dims{0, 2, 3};
  const Value deviation = call[0] - mean(call[0], axes);
  return deviation / (sqrt(mean(deviation * deviation, axes)) + 1e-9);
}

Results lp_norm(const Call& call) {
  const Value x = call[0];
  const int64_t p = call.integer("p", 2), axis = call.integer("axis", -1);
  if (p != 1 && p != 2) refuse("attribute 'p' is {}, which is not 1 or 2", p);
  const Value length = p == 1 ? sum(abs(x), {axis}) : sqrt(sum(x * x, {axis}));
  return x / where(equal(length, 0), HUGE_VAL, length);
}

Results local_response_norm(const Call& call) {
  const Value x = channels_last(call[0]);
  const int64_t size = positive(call.integer("size"), "size");
  const Value total = neighbouring_squares(x, (size - 1) / 2, size / 2);
  const Value base = total * (call.real("alpha", 1e-4F) / size) + call.real("bias", 1);
  return channels_first(x * exp(log(base) * -call.real("beta", 0.75)));
}

constexpr const char* kLayerNorm = "axis epsilon stash_type";
constexpr const char* kGroupNorm = "activation channels_last epsilon groups";
constexpr Operator kNormalizationsTable[] = {
    {"BatchNormalization", batch_norm, 5, "epsilon is_test momentum spatial training_mode"},
    {"GroupNormalization", group_norm, 3, "epsilon num_groups stash_type"},
    {"ImageScaler", image_scaler, 1, "bias scale"},
    {"InstanceNormalization", instance_norm, 3, "epsilon"},
    {"LRN", local_response_norm, 1, "alpha beta bias size"},
    {"LayerNormalization", layer_normalization<true>, 3, kLayerNorm},
    {"LpNormalization", lp_norm, 1, "axis p"},
    {"MeanVarianceNormalization", mean_variance_norm, 1, "axes"},
    {"RMSNormalization", layer_normalization<false>, 2, kLayerNorm},
    {"SimplifiedLayerNormalization", layer_normalization<false>, 2, kLayerNorm},
    {"com.microsoft.EmbedLayerNormalization", embed_layer_norm<false>, 9,
     "epsilon mask_index_type"},
    {"com.microsoft.GroupNorm", skip_group_norm, 3, kGroupNorm},
    {"com.microsoft.QEmbedLayerNormalization", embed_layer_norm<true>, 18, "epsilon"},
    {"com.microsoft.SkipGroupNorm", skip_group_norm, 5, kGroupNorm},
    {"com.microsoft.SkipLayerNormalization", skip_layer_norm<true>, 5, "epsilon"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_norm<false>, 4, "epsilon"},
};

}  // namespace

const Operators kNormalizations = kNormalizationsTable;

}  // namespace rabbet::onnx
