// One run of a model's "feed" signature. It takes `input_ids`, `position`, `rows` and the caches,
// and gives the logits of those rows and the caches, which it writes in place.
#pragma once

#include <array>

#include <rabbet/rabbet.hpp>

namespace rabbet {

// Each size has a plan of its own, so there are few. Beyond the largest, reading the weights once
// more costs next to nothing.
constexpr std::array<int64_t, 10> kChunkSizes{1, 2, 4, 8, 16, 32, 48, 64, 96, 128};

// The least size that holds `tokens`, or else the largest, among those up to `most`.
int64_t chunk_size(int64_t tokens, int64_t most);

// Of all the caches, when they are full.
int64_t cache_bytes_of(const Model& feed, int64_t context);

// The tensors of a run. The caches start empty, and take memory as they are written.
class Chunk {
 public:
  Chunk(const Model& feed, int64_t context);

  // Sets the inputs for `size` tokens, which start with `ids`. The rest is padding: no token before
  // it depends on it, and what it leaves in the caches lies past the sequence's length.
  void fill(std::span<const int32_t> ids, int64_t size, int64_t position, bool all_logits);
  // `logits` has a row for the last of the ids, or with `all_logits` for each of the `size` tokens.
  void run(const Model& feed, Tensor logits);
  Tensors named_inputs(const Model& feed) const;

 private:
  std::vector<Tensor> inputs_, outputs_;
};

}  // namespace rabbet
