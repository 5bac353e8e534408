// The one decoder. Each layer adds two things to the residual x:
//   x += output(attention(turn(q(norm x)), turn(k(norm x)), v(norm x)))
//   x += down(activation(gate(norm x)) * up(norm x))
#pragma once

#include "formats/decoder/language_source.h"
#include "formats/decoder/weights.h"

namespace rabbet::decoder {

// The results of the main signature, and of a feed.
std::vector<Value> lower_whole(const Settings& settings, const Weights& weights, Value ids,
                               const Watcher& watch);
std::vector<Value> lower_feed(const Settings& settings, const Weights& weights, const Feed& feed,
                              const Watcher& watch);

// Which features of a head turn together: neighbours, or one from each half.
enum class RowOrder : uint8_t { neighbours, halves };
// With the first `count` rows, which are whole heads in the other order, put in this one.
Value in_order(RowOrder order, const Settings& settings, Value rows, int64_t count);

// What a layer's matrices are multiplied by, and what it leaves. Each has a row for each token.
struct LayerValues {
  Value qkv_input, attended, gate_up_input, gated, residual;
};
// One layer of the main signature. The first embeds the ids, and later ones take a `residual`.
LayerValues lower_layer(const Settings& settings, const Weights& weights, size_t index, Value ids,
                        Value residual);

}  // namespace rabbet::decoder
