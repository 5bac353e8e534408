// What lies behind LanguageModel.
#pragma once

#include <rabbet/language.hpp>

#include "language/sizes.h"
#include "language/tokenizer/tokenizer.h"
#include "runtime/tensor_home.h"

namespace rabbet {
namespace language {

struct LoadedModel {
  LoadedModel(const std::string& path, const LanguageOptions& options);

  // Fails if the model has none.
  const Tokenizer& tokenizer() const;
  // Fails unless a sequence of `length` tokens can be fed these.
  void check_feed(std::span<const int32_t> ids, int64_t length) const;
  // Larger passes can give way to smaller ones, but this one of a single token has to fit.
  void check_memory_limit(const Tensors& inputs) const;
  // If `error` is the runtime's for a memory limit that is too low, the same with the caches
  // counted.
  std::optional<Error> limit_with_caches(const Error& error) const;

  std::string path;
  LanguageOptions options;
  Model batch;  // Its memory limit is what the caches leave.
  TensorHome home;
  const Sizes& sizes;
  int64_t vocabulary, cache_bytes;
  std::shared_ptr<const Tokenizer> optional_tokenizer;
  std::vector<int32_t> stop_tokens;
  // In one pass. It falls when the memory limit is too low for so many.
  mutable std::atomic<int64_t> most_tokens;
};

bool has_byte_limit(const Options& options);

}  // namespace language

struct LanguageModel::Impl : language::LoadedModel {
  using LoadedModel::LoadedModel;
};

// Fails unless each lies in [0, `count`). `what` names one in the message.
void check_ids(std::span<const int32_t> ids, int64_t count, std::string_view what = "token");

}  // namespace rabbet
