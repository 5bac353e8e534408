#include "language/progress.h"

#include <utility>

#include "base/error.h"

namespace rabbet::language {

Progress::Progress(int64_t prompt_size, FreePlaces free)
    : prompt_size(prompt_size), free_(std::move(free)) {
  --*free_;
}

void Progress::add_token(int32_t id, std::optional<TokenLogprobs> logprobs) {
  const std::lock_guard lock(mutex_);
  if (ended_) return;
  tokens_.push_back(id);
  if (logprobs) logprobs_.push_back(std::move(*logprobs));
}

void Progress::add_text(std::string_view text) {
  const std::lock_guard lock(mutex_);
  if (!ended_) text_ += text;
}

bool Progress::end() noexcept {
  if (ended_.exchange(true)) return false;
  ++*free_;
  return true;
}

void Progress::stop(Generation::StopReason reason) {
  const std::lock_guard lock(mutex_);
  if (end()) stop_reason_ = reason;
}

void Progress::fail_with(std::exception_ptr failure) {
  const std::lock_guard lock(mutex_);
  if (end()) failure_ = std::move(failure);
}

std::string Progress::take() {
  const std::lock_guard lock(mutex_);
  if (!text_.empty() || !ended_ || stop_reason_ != Generation::StopReason::none) {
    return std::exchange(text_, {});
  }
  if (failure_) std::rethrow_exception(failure_);
  fail(Error::Kind::cancelled, "the generation was cancelled");
}

std::vector<int32_t> Progress::tokens() {
  const std::lock_guard lock(mutex_);
  return tokens_;
}

std::vector<TokenLogprobs> Progress::logprobs(int64_t start) {
  if (start < 0) fail(Error::Kind::argument, "start: expected 0 or more, found {}", start);
  const std::lock_guard lock(mutex_);
  return {logprobs_.begin() + std::min(start, std::ssize(logprobs_)), logprobs_.end()};
}

}  // namespace rabbet::language
