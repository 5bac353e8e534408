#include "formats/decoder/lower.h"

#include <cmath>

#include "base/scope_exit.h"
#include "base/watch.h"
#include "ir/blocks.h"
#include "ir/rotary.h"
#include "ops/arithmetic.h"
#include "ops/attention.h"
#include "ops/norms.h"

namespace rabbet::decoder {
namespace {

// One pass of some tokens through the layers. Activations are matrices with a row for each token,
// so that a weight has the same recipe whatever the signature, and is packed once.
class DecoderPass {
 public:
  // Without `feed`, the tokens are all that there is.
  DecoderPass(const Settings& settings, const Weights& weights, Value ids, const Feed* feed,
              const Watcher& watch)
      : settings_(settings),
        weights_(weights),
        ids_(ids),
        feed_(feed),
        watch_(watch),
        builder_(ids.builder()),
        batch_(ids.dim(0)),
        tokens_(ids.dim(1)),
        trains_(static_cast<bool>(builder_.stand_in)) {}

  // The logits as a matrix, and then the rest of a feed's results.
  std::vector<Value> run() {
    const ScopeExit restore([&, caller = builder_.names] { builder_.names = caller; });
    Value x = embed();
    place_tokens();
    for (size_t layer = 0; layer < weights_.layers.size(); ++layer) {
      check_watch();
      x = through_layer(x, layer).residual;
    }
    const bool ties = trains_ && has_twin_head(settings_, weights_);
    const StoredTensor& table = (ties ? weights_.embedding : weights_.head).weight;
    const Value logits = linear(weights_.head, table, normalized(weights_.final_norm, x), 0);
    return feed_ != nullptr ? feed_->results(logits, presents_) : std::vector{logits};
  }

  LayerValues run_layer(size_t index, Value residual) {
    place_tokens();
    return through_layer(index == 0 ? embed() : residual, index);
  }

 private:
  Value embed() {
    const Module& table = weights_.embedding;
    builder_.names = {table.name};
    const Value ids = reshape(ids_, {ids_.size()});
    const Value x = table.weight.format != nullptr ? gather_blocks(blocks_of(table.weight), ids)
                                                   : rows_as_floats(table.weight.data, ids);
    const bool is_scaled = settings_.architecture->scaled_embedding;
    return watched(table.name, is_scaled ? x * std::sqrt(settings_.width) : x);
  }

  void place_tokens() {
    builder_.names = {weights_.layers[0].attention_name};
    const Value first = feed_ != nullptr ? feed_->position : zero_in_the_run();
    if (feed_ == nullptr && !trains_)
      lengths_ = broadcast_to(first + static_cast<double>(tokens_), {batch_});
    angles_ = angles_at(first, settings_.rotary);
    window_angles_ = angles_at(first, settings_.window_rotary);
  }

  // Angles from a constant would be folded into a table, and rounded otherwise than in a feed.
  Value zero_in_the_run() const {
    if (trains_ || ids_.size() == 0) return full(builder_, DType::i64, {1}, 0);
    return clamp(slice(reshape(ids_, {ids_.size()}), 0, 0, 1), 0, 0);
  }

  Angles angles_at(Value first, const Rotary& rotary) const {
    // By the room for tokens and not by their number, or a later token would change earlier keys.
    const int64_t context = feed_ != nullptr ? feed_->caches[0].dim(2) : Extent(tokens_);
    const bool is_long = !rotary.long_frequencies.empty() && context > rotary.original_context;
    const Value frequencies =
        reals(builder_, is_long ? rotary.long_frequencies : rotary.frequencies);
    // With one shape throughout, all of this is one Map.
    const Value starts =
        broadcast_to(along(first, 0, 3), {first.size(), tokens_, frequencies.size()});
    const Value angles =
        cast(starts + positions(builder_, tokens_, 1, 3), DType::f32) * frequencies;
    return {scaled(map(Opcode::cos, angles), rotary.amplitude),
            scaled(map(Opcode::sin, angles), rotary.amplitude)};
  }

  LayerValues through_layer(Value x, size_t index) {
    const LayerWeights& layer = weights_.layers[index];
    const Value qkv_input = normalized(layer.attention_norm, x);
    Value attended = attention(qkv_input, index);
    // The other tokens have left their keys and values, and nothing more of them is wanted.
    if (feed_ != nullptr && index + 1 == weights_.layers.size()) {
      x = feed_->wanted_rows(x);
      attended = feed_->wanted_rows(attended);
    }
    x = x + normalized(layer.attention_output_norm, linear(layer.attention_output, attended));
    const Value gate_up_input = normalized(layer.feed_forward_norm, x);
    const ValueList gate_up =
        projections(layer.gate_up, gate_up_input, {settings_.inner_width, settings_.inner_width});
    const Value gated = map(settings_.activation, gate_up[0]) * gate_up[1];
    x = x + normalized(layer.feed_forward_output_norm, linear(layer.down, gated));
    return {qkv_input, attended, gate_up_input, gated, x};
  }

  Value attention(Value x, size_t index) {
    const LayerWeights& layer = weights_.layers[index];
    const int64_t queries = settings_.heads * settings_.head_size;
    const int64_t keys = settings_.groups * settings_.head_size;
    const ValueList qkv = projections(layer.qkv, x, {queries, keys, keys},
                                      settings_.interleaved ? queries + keys : 0);
    const Value q = in_heads(qkv[0], layer.q_norm), k = in_heads(qkv[1], layer.k_norm);

    builder_.names = {layer.attention_name};
    const Value y = attend_in_layer(q, k, in_heads(qkv[2], {}), index);
    return watched(layer.attention_name, reshape(merge_heads(y), {x.dim(0), queries}));
  }

  Value attend_in_layer(Value q, Value k, Value v, size_t index) {
    const int64_t window = settings_.windowed[index] ? settings_.window : 0;
    const Angles& angles = settings_.windowed[index] ? window_angles_ : angles_;
    if (feed_ == nullptr) {
      const auto turned = [&](Value x) {
        return rotate_pairs(x, angles.cos, angles.sin, /*interleaved=*/false);
      };
      const bool sees_all = trains_ && window >= tokens_;
      return attend(turned(q), turned(k), v, {.scale = settings_.score_scale},
                    {.lengths = lengths_, .causal = true, .left = sees_all ? -1 : window - 1});
    }
    KeyValueCache cache{feed_->caches[2 * index], feed_->caches[2 * index + 1]};
    const Value y = append_and_attend({q, k, v, feed_->slots, feed_->position, angles}, cache,
                                      settings_.score_scale, window);
    presents_.insert(presents_.end(), {cache.keys, cache.values});
    return y;
  }

  // As [B,heads,S,D].
  Value in_heads(Value x, const Module& norm) {
    const int64_t size = settings_.head_size;
    return move_axis(normalized(norm, reshape(x, {batch_, tokens_, x.dim(1) / size, size})), 2, 1);
  }

  // One result of each width, from as many matrices or from one.
  ValueList projections(std::span<const Module> matrices, Value x, const Dims& widths,
                        int64_t paired = 0) {
    ValueList results;
    for (const Module& matrix : matrices) {
      const int64_t own = std::min(paired, matrix.weight.shape[0]);
      results.push_back(linear(matrix, matrix.weight, x, own));
      paired -= own;
    }
    if (results.size() == widths.size()) return results;
    ValueList parts;
    int64_t start = 0;
    for (const int64_t width : widths) {
      parts.push_back(slice(results[0], 1, start, width));
      start += width;
    }
    return parts;
  }

  Value linear(const Module& matrix, Value x) { return linear(matrix, matrix.weight, x, 0); }

  // The first `paired` rows are heads whose neighbours turn together. Queries and keys may have any
  // common order, and halves turn in one pass along memory, so the pairs are parted in the weights.
  Value linear(const Module& matrix, const StoredTensor& weight, Value x, int64_t paired) {
    builder_.names = {matrix.name};
    const auto parted = [&](Value rows) {
      return in_order(RowOrder::halves, settings_, rows, paired);
    };
    Value y;
    if (weight.format != nullptr) {
      BlockWeights weights = blocks_of(weight);
      weights.bytes = parted(weights.bytes);
      y = block_matmul(x, weights, /*int8=*/!trains_);
    } else {
      y = matmul(x, transpose(parted(floats_of(weight)), {1, 0}));
    }
    if (matrix.bias.data) y = y + parted(floats_of(matrix.bias));
    if (const LowRank& adapter = matrix.adapter)
      y = y + adapter.product(x, parted(as_floats(builder_, adapter.up)));
    if (watch_) {
      const Value rows = in_order(RowOrder::neighbours, settings_, move_axis(y, 1, 0), paired);
      watched(matrix.name, move_axis(rows, 0, 1));
    }
    return y;
  }

  // An absent norm changes nothing.
  Value normalized(const Module& norm, Value x) {
    if (!norm) return x;
    builder_.names = {norm.name};
    const Value stored = floats_of(norm.weight);
    const Value scale = settings_.norms_less_one ? stored + 1 : stored;
    return watched(norm.name, layer_norm(x, -1, settings_.epsilon, /*center=*/false, scale, {}));
  }

  BlockWeights blocks_of(const StoredTensor& tensor) const {
    return {tensor.format, with_rank(builder_.constant(tensor.data), 2), tensor.shape.back()};
  }

  Value floats_of(const StoredTensor& tensor) const {
    return tensor.format != nullptr ? reshape(decode_blocks(blocks_of(tensor)), tensor.shape)
                                    : as_floats(builder_, tensor.data);
  }

  Value watched(std::string_view name, Value value) const {
    if (watch_) watch_(name, name, value);
    return value;
  }

  const Settings& settings_;
  const Weights& weights_;
  Value ids_;
  const Feed* feed_;
  const Watcher& watch_;
  Builder& builder_;
  int64_t batch_, tokens_;
  bool trains_;  // Then nothing is rounded to int8, and no bits need be those of a feed.

  Value lengths_;
  Angles angles_, window_angles_;
  std::vector<Value> presents_;
};

}  // namespace

Value in_order(RowOrder order, const Settings& settings, Value rows, int64_t count) {
  if (count == 0) return rows;
  // Each head's first a * b rows are transposed as a matrix [a, b].
  int64_t a = std::ssize(settings.rotary.frequencies), b = 2;
  if (order == RowOrder::neighbours) std::swap(a, b);
  const int64_t size = settings.head_size, each = rows.size() / rows.dim(0);
  const Value leading = slice(rows, 0, 0, count);
  const Value heads = reshape(leading, {count / size, size, each});
  const Value front = slice(heads, 1, 0, a * b);
  const Value moved = move_axis(reshape(front, {count / size, a, b, each}), 2, 1);
  const Value whole =
      concat({reshape(moved, front.shape()), slice(heads, 1, a * b, size - a * b)}, 1);
  return concat({reshape(whole, leading.shape()), slice(rows, 0, count, rows.dim(0) - count)}, 0);
}

std::vector<Value> lower_whole(const Settings& settings, const Weights& weights, Value ids,
                               const Watcher& watch) {
  const Value logits = DecoderPass(settings, weights, ids, nullptr, watch).run()[0];
  return {reshape(logits, {ids.dim(0), ids.dim(1), settings.vocabulary})};
}

std::vector<Value> lower_feed(const Settings& settings, const Weights& weights, const Feed& feed,
                              const Watcher& watch) {
  return DecoderPass(settings, weights, feed.ids, &feed, watch).run();
}

LayerValues lower_layer(const Settings& settings, const Weights& weights, size_t index, Value ids,
                        Value residual) {
  const Watcher none;
  return DecoderPass(settings, weights, ids, nullptr, none).run_layer(index, residual);
}

}  // namespace rabbet::decoder
