// The tensors for runs of a model's "batch" signature: the caches of some places, which a run
// writes in place, and what goes in and comes out beside them.
#pragma once

#include "language/model.h"
#include "language/sampler.h"

namespace rabbet::language {

// Of all the caches of one place, when they are full.
int64_t cache_bytes_of(const Model& batch, int64_t context);

class Pass {
 public:
  // Tokens for one place, to follow the first `position` that it holds.
  struct Part {
    int64_t place, position;
    std::span<const int32_t> ids;
    Sampling sampling;
  };
  enum class Wanted : uint8_t {
    last_logits,
    all_logits,  // Of one part.
    tokens,      // A device draws one after each part. The host gives the last logits instead.
  };

  // The model must outlive it. Its memory limit covers the caches: it fails if they leave too
  // little.
  Pass(const LoadedModel& model, int64_t places);

  // The size for a pass over the first of so many tokens at this position.
  int64_t chunk_for(int64_t tokens, int64_t position, int64_t most) const;
  // The most parts that a pass can have.
  int64_t most_parts() const { return std::min(places_, model_.most_tokens.load()); }

  // Each part is padded to `size` tokens. No token depends on the padding after it, and what that
  // leaves in the caches lies past the part's end.
  void fill(std::span<const Part> parts, int64_t size, Wanted wanted);
  // False, with nothing done, if the memory limit wants a smaller pass. `logits` has a row for the
  // one part, or for each of the `size` tokens.
  bool run(Tensor logits);
  // The same for `Wanted::tokens`. What it gives holds until the next run.
  bool run();
  // -1 on the host, or if the logits describe no distribution.
  int32_t token(int64_t part) const;
  // A row for each of the first so many parts.
  Logits fetch_logits(int64_t parts);

  // The keys and values of the tokens [first, end).
  void copy(int64_t to_place, int64_t from_place, int64_t first, int64_t end) const;

  // For reports: those of decoding one token.
  Tensors decoding_inputs(int64_t position);

 private:
  // The memory limit covers one place from the start.
  struct MorePlaces {
    MorePlaces(const LoadedModel& model, int64_t places);
    MorePlaces(const MorePlaces&) = delete;
    MorePlaces& operator=(const MorePlaces&) = delete;
    ~MorePlaces();

    const LoadedModel& model;
    int64_t bytes;
  };

  const LoadedModel& model_;
  int64_t places_;
  std::optional<MorePlaces> more_places_;
  std::vector<Tensor> inputs_, outputs_;
  // With a row for each place, and made when first wanted. A GPU's recorded launches hold
  // addresses, so every pass writes the front of the same block.
  Tensor all_logits_, fetched_;
  Tensor logits_;  // That front.
};

}  // namespace rabbet::language
