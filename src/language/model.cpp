#include "language/model.h"

#include <algorithm>
#include <charconv>

#include "base/allowance.h"
#include "base/error.h"
#include "language/pass.h"
#include "runtime/guarded.h"
#include "runtime/model.h"

namespace rabbet {
namespace language {
namespace {

constexpr const char* kHalfBatch = "batch_f16";
constexpr const char* kFloatBatch = "batch_f32";

// The number that `text` starts with, or 0.
int64_t leading_number(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

std::vector<int32_t> listed_ids(std::string_view list) {
  std::vector<int32_t> ids;
  while (!list.empty()) {
    ids.push_back(static_cast<int32_t>(leading_number(list)));
    list.remove_prefix(std::min(list.find(','), list.size() - 1) + 1);
  }
  return ids;
}

void check_options(const LanguageOptions& options) {
  if (options.context < 1) {
    fail(Error::Kind::argument, "context: expected 1 or more, found {}", options.context);
  }
  if (options.cache != DType::f16 && options.cache != DType::f32) {
    fail(Error::Kind::argument, "cache: expected f16 or f32, found {}", name_of(options.cache));
  }
  if (!options.weights.empty() && options.weights != "int4" && options.weights != "int8") {
    fail(Error::Kind::argument, "weights: expected int4 or int8, found '{}'", options.weights);
  }
  if (!options.signature.empty() || !options.extra_outputs.empty()) {
    fail(Error::Kind::argument, "a language model takes no signature and no extra outputs");
  }
}

Model open_batch(const std::string& path, const LanguageOptions& options) {
  const Model model =
      load_with(path, options, {.weights = options.weights, .adapter = options.adapter});
  if (!is_language_model(model)) {
    fail(Error::Kind::argument,
         "'{}' is not a language model: expected a GGUF file, a Hugging Face folder, or a folder "
         "from onnxruntime-genai or optimum",
         path);
  }
  return model.signature(options.cache == DType::f16 ? kHalfBatch : kFloatBatch);
}

// To the runtime the caches are the caller's tensors, so it gets the part of the limit that they
// leave. Their size is known only from the files' headers, which a first opening reads.
Model open_batch_within_limit(const std::string& path, LanguageOptions options) {
  check_options(options);
  if (has_byte_limit(options)) {
    LanguageOptions headers = options;
    headers.backend = "reference";
    headers.copy_file = false;
    headers.weights.clear();
    const int64_t cache_bytes = cache_bytes_of(open_batch(path, headers), options.context);
    options.memory_limit = std::max<int64_t>(options.memory_limit - cache_bytes, 1);
  }
  return open_batch(path, options);
}

}  // namespace

bool has_byte_limit(const Options& options) {
  return options.memory_limit > 0 && options.memory_limit != Options::kNoLimit;
}

LoadedModel::LoadedModel(const std::string& path, const LanguageOptions& options)
    : path(path),
      options(options),
      batch(open_batch_within_limit(path, options)),
      home(batch),
      sizes(home.is_device() ? kDeviceSizes : kHostSizes),
      vocabulary(leading_number(batch.metadata().at("vocabulary"))),
      cache_bytes(cache_bytes_of(batch, options.context)),
      optional_tokenizer(Tokenizer::open(path)),
      most_tokens(sizes.chunks.back()) {
  if (const auto listed = batch.metadata().find("stop_tokens"); listed != batch.metadata().end()) {
    stop_tokens = listed_ids(listed->second);
  }
  if (optional_tokenizer) {
    std::ranges::copy(optional_tokenizer->end_tokens(), std::back_inserter(stop_tokens));
  }
  std::ranges::sort(stop_tokens);
  stop_tokens.erase(std::unique(stop_tokens.begin(), stop_tokens.end()), stop_tokens.end());
}

const Tokenizer& LoadedModel::tokenizer() const {
  if (optional_tokenizer) return *optional_tokenizer;
  fail(
      Error::Kind::unsupported,
      "'{}' has no tokenizer (a tokenizer.json, or a vocabulary in the GGUF file), so it takes and "
      "gives no text: feed token ids to a sequence",
      path);
}

void LoadedModel::check_feed(std::span<const int32_t> ids, int64_t length) const {
  if (ids.empty()) fail(Error::Kind::argument, "expected at least one token, found none");
  check_ids(ids, vocabulary);
  if (std::ssize(ids) > options.context - length) {
    fail(Error::Kind::limit,
         "the context of {} tokens is full: it holds {}, and has no room for {} more",
         options.context, length, ids.size());
  }
}

void LoadedModel::check_memory_limit(const Tensors& inputs) const {
  try {
    batch.arena_size(inputs);
  } catch (const Error& error) {
    throw limit_with_caches(error).value_or(error);
  }
}

std::optional<Error> LoadedModel::limit_with_caches(const Error& error) const {
  constexpr std::string_view kLeast = "the least that would do is ";
  const std::string_view message = error.what();
  const size_t at = message.find(kLeast);
  if (error.kind() != Error::Kind::limit || at == std::string_view::npos) return std::nullopt;
  const std::string_view least = message.substr(at + kLeast.size());
  const int64_t caches = cache_bytes + home.reserved();
  return Error(
      Error::Kind::limit,
      fmt::format("the memory limit of {} bytes is too low: {}{}{}, of which the cache for {}a "
                  "context of {} takes {}",
                  options.memory_limit, kLeast, leading_number(least) + caches,
                  least.substr(least.find(' ')),
                  caches > cache_bytes ? fmt::format("{} places with ", caches / cache_bytes) : "",
                  options.context, caches));
}

}  // namespace language

void check_ids(std::span<const int32_t> ids, int64_t count, std::string_view what) {
  for (const int32_t id : ids) {
    if (id >= 0 && id < count) continue;
    fail(Error::Kind::argument, "{} {} is outside the vocabulary: expected 0 to {}", what, id,
         count - 1);
  }
}

bool is_language_model(const Model& model) {
  return std::ranges::count(model.signatures(), language::kHalfBatch, &Model::Signature::key) > 0;
}

LanguageModel::LanguageModel(const std::string& path, const LanguageOptions& options) {
  guarded([&] {
    const Allowance allowance(options.limits);
    impl_ = std::make_shared<Impl>(path, options);
  });
  if (!language::has_byte_limit(options)) return;
  guarded([&] { impl_->check_memory_limit(decoding_step().inputs); });
}

int64_t LanguageModel::vocabulary() const { return impl_->vocabulary; }

int64_t LanguageModel::context() const { return impl_->options.context; }

int64_t LanguageModel::cache_bytes() const { return impl_->cache_bytes; }

const std::map<std::string, std::string>& LanguageModel::metadata() const {
  return impl_->batch.metadata();
}

const std::vector<int32_t>& LanguageModel::stop_tokens() const { return impl_->stop_tokens; }

LanguageModel::DecodingStep LanguageModel::decoding_step(int64_t position) const {
  return guarded([&] {
    if (position < 0 || position >= context()) {
      fail(Error::Kind::argument, "position: expected 0 to {}, found {}", context() - 1, position);
    }
    return DecodingStep{impl_->batch, language::Pass(*impl_, 1).decoding_inputs(position)};
  });
}

}  // namespace rabbet
