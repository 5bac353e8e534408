// What every language model looks like as a Source, whatever its files. Its signatures:
//   main                 input_ids[batch,tokens] -> logits[batch,tokens,vocabulary]
//   feed_f16, feed_f32   input_ids[1,S], position[1], rows[R], caches
//                            -> logits[R,vocabulary], caches
// `position` is that of the first token, and `rows` are the tokens whose logits are wanted. Each
// cache is [1,G,capacity,D], and comes back with the rows from `position` to `position` + S
// replaced. Later rows may hold anything. The graph never depends on the position.
#pragma once

#include "formats/source.h"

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

// The operands of a feed signature.
struct Feed {
  explicit Feed(std::span<const Value> operands);

  Value ids, position, rows;
  std::span<const Value> caches;
};

// The type of a signature's caches; empty for the main one. Fails if there is no such signature.
std::optional<DType> cache_type_of(std::string_view signature);

// Sets `inputs`, `outputs` and `signatures`, and adds to `metadata`, for the signature whose caches
// have this type.
void describe_language_model(Source& source, const LanguageTraits& traits,
                             std::optional<DType> cache);

}  // namespace rabbet::decoder
