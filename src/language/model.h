// What lies behind LanguageModel.
#pragma once

#include <rabbet/language.hpp>

#include "language/chunk.h"
#include "language/tokenizer/tokenizer.h"

namespace rabbet {

struct LanguageModel::Impl {
  Impl(const std::string& path, const LanguageOptions& options);

  // Fails if the model has none.
  const Tokenizer& tokenizer() const;
  // Fails unless a sequence of `length` tokens can be fed these.
  void check_feed(std::span<const int32_t> ids, int64_t length) const;
  // If `error` is the runtime's for a memory limit that is too low, the same with the cache
  // counted.
  std::optional<Error> limit_with_cache(const Error& error) const;

  std::string path;
  LanguageOptions options;
  Model feed;  // Its memory limit is what the cache leaves.
  int64_t vocabulary, cache_bytes;
  std::shared_ptr<const Tokenizer> optional_tokenizer;
  std::vector<int32_t> stop_tokens;
  // It falls when the memory limit is too low for a chunk.
  mutable std::atomic<int64_t> largest_chunk = kChunkSizes.back();
};

// Fails unless each lies in [0, `count`). `what` names one in the message.
void check_ids(std::span<const int32_t> ids, int64_t count, std::string_view what = "token");

}  // namespace rabbet
