// From a prompt to text: feed, choose a token, decode it, and again.
#include <algorithm>
#include <exception>

#include "base/fork_mutex.h"
#include "base/watch.h"
#include "language/model.h"
#include "language/sampler.h"
#include "language/sole_use.h"
#include "language/stop_strings.h"
#include "runtime/guarded.h"

namespace rabbet {

struct Generation::Impl {
  Impl(const LanguageModel& language_model, std::span<const int32_t> prompt,
       const GenerateOptions& options);

  std::optional<std::string> next();
  // Chooses one token, and gives the text that this releases.
  std::string take_token(std::span<float> logits);
  // The rest of the text, up to and with `piece`.
  std::string finish(std::string piece, StopReason reason);

  std::shared_ptr<const LanguageModel::Impl> model;
  std::optional<int64_t> max_tokens;
  std::vector<int32_t> stop_tokens;
  int64_t prompt_size;
  Sampler sampler;
  Detokenizer detokenizer;
  StopStrings stop_strings;
  std::optional<Sequence> sequence;  // Its memory goes when the text ends.
  std::vector<int32_t> unfed;        // The prompt, and later the last token.
  std::exception_ptr failure;        // One from which the text cannot go on.

  ForkMutex tokens_mutex;
  std::vector<int32_t> tokens;
  std::atomic<StopReason> stop_reason = StopReason::none;
  std::atomic_flag busy;
  std::atomic<bool> cancelled = false;
};

Generation::Impl::Impl(const LanguageModel& language_model, std::span<const int32_t> prompt,
                       const GenerateOptions& options)
    : model(language_model.impl_),
      max_tokens(options.max_tokens),
      stop_tokens(options.stop_tokens),
      prompt_size(std::ssize(prompt)),
      sampler(options),
      detokenizer(model->tokenizer(), true),
      stop_strings(options.stop),
      unfed(prompt.begin(), prompt.end()) {
  if (max_tokens.value_or(0) < 0) {
    fail(Error::Kind::argument, "max_tokens: expected 0 or more, found {}", *max_tokens);
  }
  check_ids(stop_tokens, model->vocabulary, "stop token");
  std::ranges::copy(model->stop_tokens, std::back_inserter(stop_tokens));
  if (prompt.empty()) fail(Error::Kind::argument, "the prompt is empty: it has no tokens");
  model->check_feed(prompt, 0);

  // What follows decodes as the prompt's continuation, not as a text of its own.
  for (const int32_t id : prompt) {
    sampler.note(id);
    detokenizer.push(id);
  }
  if (max_tokens == 0) {
    stop_reason = StopReason::max_tokens;
  } else {
    sequence = language_model.sequence();
  }
}

std::optional<std::string> Generation::Impl::next() {
  while (sequence) {
    // A feed that fails has changed nothing, and can be tried again.
    const Tensor logits = sequence->feed(unfed);
    try {
      if (std::string piece = take_token(logits.as<float>()); !piece.empty()) return piece;
    } catch (...) {
      failure = std::current_exception();
      sequence.reset();
    }
  }
  if (failure) std::rethrow_exception(failure);
  if (stop_reason != StopReason::none) return std::nullopt;
  fail(Error::Kind::limit,
       "the context of {} tokens is full before the text has ended: the prompt has {}, and {} were "
       "generated",
       model->options.context, prompt_size, tokens.size());
}

std::string Generation::Impl::take_token(std::span<float> logits) {
  const int32_t id = sampler.choose(logits);
  if (std::ranges::count(stop_tokens, id) > 0) return finish("", StopReason::stop_token);

  sampler.note(id);
  unfed = {id};
  {
    const std::lock_guard lock(tokens_mutex);
    tokens.push_back(id);
  }
  std::string piece = detokenizer.push(id);
  if (max_tokens == std::ssize(tokens)) return finish(std::move(piece), StopReason::max_tokens);
  if (sequence->size() == model->options.context) return finish(std::move(piece), StopReason::none);
  piece = stop_strings.push(piece);
  if (stop_strings.found()) {
    sequence.reset();
    stop_reason = StopReason::stop_string;
  }
  return piece;
}

std::string Generation::Impl::finish(std::string piece, StopReason reason) {
  piece = stop_strings.push(piece + detokenizer.finish());
  piece += stop_strings.finish();
  sequence.reset();
  stop_reason = stop_strings.found() ? StopReason::stop_string : reason;
  return piece;
}

Generation LanguageModel::generate(std::span<const int32_t> prompt,
                                   const GenerateOptions& options) const {
  return Generation(
      guarded([&] { return std::make_unique<Generation::Impl>(*this, prompt, options); }));
}

Generation LanguageModel::generate(std::string_view prompt, const GenerateOptions& options) const {
  return guarded([&] {
    std::vector<int32_t> ids = encode(prompt, options.special);
    const std::span<const int32_t> prefix = impl_->tokenizer().prompt_prefix();
    if (std::ranges::mismatch(prefix, ids).in1 != prefix.end()) {
      ids.insert(ids.begin(), prefix.begin(), prefix.end());
    }
    return generate(ids, options);
  });
}

Generation::Generation(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

std::optional<std::string> Generation::next() {
  return guarded([&] {
    const SoleUse use(impl_->busy, "generation");
    const Watch watch(&impl_->cancelled);
    return impl_->next();
  });
}

Generation::StopReason Generation::stop_reason() const noexcept { return impl_->stop_reason; }

int64_t Generation::prompt_size() const noexcept { return impl_->prompt_size; }

std::vector<int32_t> Generation::tokens() const {
  return guarded([&] {
    const std::lock_guard lock(impl_->tokens_mutex);
    return impl_->tokens;
  });
}

void Generation::cancel() noexcept { impl_->cancelled = true; }

std::string_view name_of(Generation::StopReason reason) {
  switch (reason) {
    case Generation::StopReason::none:
      return "none";
    case Generation::StopReason::max_tokens:
      return "max_tokens";
    case Generation::StopReason::stop_token:
      return "stop_token";
    case Generation::StopReason::stop_string:
      return "stop_string";
  }
  __builtin_unreachable();
}

}  // namespace rabbet
