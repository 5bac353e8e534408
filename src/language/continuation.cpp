#include "language/continuation.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace rabbet::language {
namespace {

using StopReason = Generation::StopReason;

void check_count(std::string_view name, std::optional<int64_t> count) {
  if (count.value_or(0) >= 0) return;
  fail(Error::Kind::argument, "{}: expected 0 or more, found {}", name, *count);
}

TokenLogprobs logprobs_of(Logits logits, int32_t id, int64_t alternatives) {
  const float largest = logits[expect_likeliest(logits)];
  const double whole = largest + std::log(total_weight(logits, largest, 1));
  TokenLogprobs result{id, logits[id] - whole};
  for (const int32_t other : likeliest_few(logits, alternatives)) {
    result.alternatives.emplace_back(other, logits[other] - whole);
  }
  return result;
}

}  // namespace

Continuation::Continuation(const LoadedModel& model, std::span<const int32_t> prompt,
                           GenerateOptions options, FreePlaces free)
    : progress(std::make_shared<Progress>(std::ssize(prompt), std::move(free))),
      model_(model),
      options_(std::move(options)),
      rules_(options_, model.vocabulary, prompt),
      sampler_(options_),
      detokenizer_(model.tokenizer(), true),
      stop_strings_(options_.stop) {
  check_count("max_tokens", options_.max_tokens);
  check_count("logprobs", options_.logprobs);
  check_ids(options_.stop_tokens, model.vocabulary, "stop token");
  if (prompt.empty()) fail(Error::Kind::argument, "the prompt is empty: it has no tokens");
  model.check_feed(prompt, 0);

  // What follows decodes as the prompt's continuation, not as a text of its own.
  for (const int32_t id : prompt) detokenizer_.push(id);
  if (options_.max_tokens == 0) progress->stop(StopReason::max_tokens);
}

int32_t Continuation::add_token(Logits logits, int32_t drawn) {
  const int32_t id =
      drawn >= 0 && rules_.change_nothing() ? drawn : sampler_.choose(rules_.apply(logits));
  sampler_.draw_anew();
  if (std::ranges::count(options_.stop_tokens, id) + std::ranges::count(model_.stop_tokens, id) >
      0) {
    finish("", StopReason::stop_token);
    return id;
  }
  rules_.note_generated(id);
  std::optional<TokenLogprobs> logprobs;
  if (options_.logprobs) logprobs = logprobs_of(logits, id, *options_.logprobs);
  progress->add_token(id, std::move(logprobs));
  ++generated_;
  decode(id);
  return id;
}

void Continuation::decode(int32_t id) {
  const std::string piece = detokenizer_.push(id);
  if (options_.max_tokens == generated_) return finish(piece, StopReason::max_tokens);
  if (progress->prompt_size + generated_ > model_.options.context) {
    return finish(piece, StopReason::none);
  }
  progress->add_text(stop_strings_.push(piece));
  if (stop_strings_.found()) progress->stop(StopReason::stop_string);
}

// Without a reason, the context is full.
void Continuation::finish(std::string_view last_piece, StopReason reason) {
  std::string rest = stop_strings_.push(std::string(last_piece) + detokenizer_.finish());
  rest += stop_strings_.finish();
  progress->add_text(rest);
  if (stop_strings_.found()) reason = StopReason::stop_string;
  if (reason != StopReason::none) return progress->stop(reason);
  fail(Error::Kind::limit,
       "the context of {} tokens is full before the text has ended: the prompt has {}, and {} were "
       "generated",
       model_.options.context, progress->prompt_size, generated_);
}

}  // namespace rabbet::language
