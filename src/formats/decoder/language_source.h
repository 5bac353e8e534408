// What every language model looks like as a Source, whatever its files. Its signatures:
//   main                 input_ids[batch,tokens] -> logits[batch,tokens,vocabulary]
//   feed_f16, feed_f32   input_ids[1,S], position[1], rows[R], caches
//                            -> logits[R,vocabulary], caches
//   batch_f16, batch_f32 input_ids[B,S], position[B], slots[B], caches, and if wanted rows[R] and
//                        sampling[R,5] -> logits[R,vocabulary], tokens[R], caches
// `position` is that of a sequence's first token, and `rows` are the tokens whose logits are
// wanted. Each cache is [P,G,capacity,D], of which a feed has one and sequence b uses slots[b]. It
// comes back with the rows from `position` to `position` + S replaced. Later rows may hold
// anything. The graph never depends on the position.
#pragma once

#include "formats/source.h"
#include "ir/value_ops.h"

namespace rabbet::decoder {

struct CacheShape {
  int64_t groups, features;  // G and D
};

struct LanguageTraits {
  std::string architecture;
  int64_t vocabulary, trained_context;
  Dims stop_tokens;
  std::vector<CacheShape> layers;  // Each has two caches: its keys, then its values.
};

struct Entrance {
  std::string_view key = "main";
  std::optional<DType> cache;
  bool is_batch = false;
};

// Fails if there is no such signature.
Entrance entrance_of(std::string_view signature);

// The operands of a signature with caches.
struct Feed {
  static Feed of(const Entrance& entrance, std::span<const Value> operands);

  // A cache as [B,G,capacity,D], with each sequence's own. For a batch that is a copy.
  Value by_sequence(Value cache) const { return gather(cache, slots, 0); }
  // The position of each token, [B,S].
  Value token_positions() const;
  // Of a matrix with a row for each token, those whose logits are wanted.
  Value wanted_rows(Value x) const;
  // The signature's results.
  std::vector<Value> results(Value logits, std::span<const Value> presents) const;

  Value ids, position, slots;
  std::span<const Value> caches;
  Value rows, sampling;  // These may be absent.
  bool is_batch = false;
};

// Sets `inputs`, `defaults`, `outputs` and `signatures`, and adds to `metadata`.
void describe_language_model(Source& source, const LanguageTraits& traits,
                             const Entrance& entrance);

}  // namespace rabbet::decoder
