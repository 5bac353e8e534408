// Attention: softmax(cap tanh(scale q k' / cap) + bias) v, over the keys that a query sees.
#pragma once

#include <limits>

#include "ir/value_ops.h"

namespace rabbet {

// The bias of a key that is not seen.
constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

// [B,S,H*D] to [B,H,S,D], and back.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);
// [B,G,T,D] to [B,H,T,D]: one copy of each group's keys or values for each of its heads.
Value for_each_head(Value x, int64_t heads);

// Which keys a query sees. Query s stands at position s + offset among the keys.
struct Visibility {
  Value bias;     // Added to the scores; may be absent.
  Value lengths;  // int64[B], the keys that count; may be absent.
  Value offset;  // int64, one or [B]. If absent, the last query stands at the last key that counts.
  bool causal = false;
  int64_t left = -1, right = -1;  // How far a query sees to each side, if not negative.
};

struct Scoring {
  double scale = 0;  // 0 stands for 1 / sqrt(D).
  double cap = 0;    // Without a positive one there is no tanh.
  Value sinks;  // [H] or one: a further score for each softmax, which has no value. May be absent.
};

// The scores [B,H,S,T] after each step of the formula.
struct ScoreSteps {
  Value scaled, capped, biased, weights;
};

// q, k and v are [B,heads,length,D]. A query that sees nothing gives zeros. Asking for `steps`
// rules out the Attention primitive.
Value attend(Value q, Value k, Value v, const Scoring& scoring, const Visibility& visible,
             ScoreSteps* steps = nullptr);

// The keys and values so far, each [B,G,capacity,D].
struct KeyValueCache {
  Value keys, values;
};
// Writes k and v [B,G,S,D], in the cache's type, to its rows from int64 starts[B] on.
KeyValueCache append_to_cache(const KeyValueCache& cache, Value k, Value v, Value starts);

// Of a rotation of halves. Each broadcasts to [B,S,pairs], or is absent if nothing turns.
struct Angles {
  Value cos, sin;
};
// What a CacheStep is given beside its caches.
struct NewTokens {
  Value q, k, v, slots, starts;
  Angles angles;
};
// Gives the CacheStep's attention, and leaves the new rows in `cache`. A scale of 0 is Scoring's.
Value append_and_attend(const NewTokens& tokens, KeyValueCache& cache, double scale,
                        int64_t window);

// Linear attention, token by token. For each of the G groups,
//   S = S * decay';  S = S + k' (rate (v - k S));  y = q S
// where without a rate the update is k' v. k, v, decay and rate are [B,G,T,features], of which the
// last two may be absent, and q holds all the queries of a group in its features. Gives y as
// [B,T,features], and leaves the last S[B,G,Dk,Dv] in `state`.
Value attend_linearly(Value q, Value k, Value v, Value decay, Value rate, Value& state);

}  // namespace rabbet
