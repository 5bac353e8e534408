#include "formats/encoder/lower.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/scope_exit.h"
#include "base/watch.h"
#include "ops/attention.h"
#include "ops/norms.h"

namespace rabbet::encoder {
namespace {

// Half of the buckets are for later keys. Of each half, eight are for one distance each, and then
// each reaches the root of 2 times as far as the one before.
int64_t bucket_of(int64_t key_less_query) {
  constexpr int64_t kHalf = kDistanceBuckets / 2, kExact = kHalf / 2;
  const int64_t distance = std::abs(key_less_query);
  const auto squared = static_cast<uint64_t>(distance * distance / (kExact * kExact));
  const int64_t far = kExact - 1 + static_cast<int64_t>(std::bit_width(squared));
  return (key_less_query > 0 ? kHalf : 0) + std::min({distance, far, kHalf - 1});
}

class EncoderPass {
 public:
  EncoderPass(const Network& network, Builder& builder, const Watcher& watch)
      : network_(network), builder_(builder), watch_(watch) {}

  Value run(Value ids, Value mask, Value types) {
    const ScopeExit restore([&, caller = builder_.names] { builder_.names = caller; });
    Value x = embed(ids, types);
    const Value bias = bias_of(mask);
    for (const Layer& layer : network_.layers) {
      check_watch();
      Value attended = attention(layer, x, bias);
      // A head reads only the first token.
      if (network_.classifier && &layer == &network_.layers.back()) {
        x = pick(x, 1, 0);
        attended = pick(attended, 1, 0);
      }
      x = normalized(layer.attention_norm, x + linear(layer.attention_output, attended));
      const Value inner = map(network_.activation, linear(layer.up, x));
      x = normalized(layer.output_norm, x + linear(layer.down, inner));
    }
    if (!network_.classifier) return x;
    const Value pooled = network_.architecture->head.activation(linear(network_.pooler, x));
    return linear(network_.classifier, pooled);
  }

 private:
  Value embed(Value ids, Value types) {
    Value x = look_up(network_.words, ids);
    if (network_.token_types) {
      x = x + look_up(network_.token_types, types ? types : full(builder_, DType::i64, {1, 1}, 0));
    }
    return normalized(network_.embedding_norm, x + look_up(network_.positions, places_of(ids)));
  }

  Value places_of(Value ids) {
    if (!network_.architecture->counts_from_padding) return positions(builder_, ids.dim(1), 1, 2);
    const auto padding = static_cast<double>(network_.padding);
    const Value counts = cast(not_equal(ids, padding), DType::i64);
    return emit(Prefix{.axis = 1}, {counts}) * counts + padding;
  }

  // What is added to the scores. It is finite, so that a row of padding alone gives no NaN.
  Value bias_of(Value mask) {
    const Extent tokens = mask.dim(1);
    builder_.names = {network_.layers[0].attention_name};
    const Value padded = equal(reshape(mask, {mask.dim(0), 1, 1, tokens}), 0);
    const Value hidden = cast(padded, DType::f32) * std::numeric_limits<float>::lowest();
    if (!network_.distance_bias) return hidden;
    Dims buckets;
    for (int64_t step = -tokens; step < tokens; ++step) buckets.push_back(bucket_of(step));
    const Value scores = look_up(network_.distance_bias, integers(builder_, buckets));
    const Value steps = positions(builder_, tokens, 2, 3) - positions(builder_, tokens, 1, 3);
    return hidden + move_axis(gather(scores, steps + static_cast<double>(tokens), 0), 3, 1);
  }

  Value attention(const Layer& layer, Value x, Value bias) {
    const Value q = split_heads(linear(layer.q, x), network_.heads);
    const Value k = split_heads(linear(layer.k, x), network_.heads);
    const Value v = split_heads(linear(layer.v, x), network_.heads);
    builder_.names = {layer.attention_name};
    const Attention op{.scale = 1 / std::sqrt(int64_t{q.dim(3)}), .has_mask = true};
    return watched(layer.attention_name, merge_heads(emit(op, {q, k, v, bias})));
  }

  Value look_up(const Module& table, Value indices) {
    builder_.names = {table.name};
    return watched(table.name, decoder::rows_as_floats(table.weight.data, indices));
  }

  Value linear(const Module& matrix, Value x) {
    builder_.names = {matrix.name};
    const Value product = matmul(x, transpose(floats_of(matrix.weight), {1, 0}));
    Value y = product + floats_of(matrix.bias);
    if (const decoder::LowRank& adapter = matrix.adapter)
      y = y + adapter.product(x, decoder::as_floats(builder_, adapter.up));
    return watched(matrix.name, y);
  }

  Value normalized(const Module& norm, Value x) {
    builder_.names = {norm.name};
    return watched(norm.name, layer_norm(x, -1, network_.epsilon, /*center=*/true,
                                         floats_of(norm.weight), floats_of(norm.bias)));
  }

  Value floats_of(const StoredTensor& tensor) const {
    return decoder::as_floats(builder_, tensor.data);
  }

  Value watched(std::string_view name, Value value) const {
    if (watch_) watch_(name, name, value);
    return value;
  }

  const Network& network_;
  Builder& builder_;
  const Watcher& watch_;
};

}  // namespace

Value lower_network(const Network& network, std::span<const Value> operands, const Watcher& watch) {
  const Value ids = operands[0];
  for (const Value other : operands) {
    if (other.shape() != ids.shape()) {
      fail(Error::Kind::argument, "the inputs must have one shape, but have {} and {}",
           text(ids.shape()), text(other.shape()));
    }
  }
  if (ids.dim(1) < 1 || ids.dim(1) > network.most_tokens) {
    fail(Error::Kind::argument, "the model takes 1 to {} tokens, not {}", network.most_tokens,
         ids.dim(1));
  }
  return EncoderPass(network, ids.builder(), watch)
      .run(ids, operands[1], operands.size() > 2 ? operands[2] : Value());
}

}  // namespace rabbet::encoder
