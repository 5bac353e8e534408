// What a generation has made so far. Its batch writes it, and its user reads it, on any threads.
#pragma once

#include <exception>

#include <rabbet/language.hpp>

#include "base/fork_mutex.h"

namespace rabbet::language {

using FreePlaces = std::shared_ptr<std::atomic<int64_t>>;

class Progress {
 public:
  // It counts as taking one of the `free` places until it ends.
  Progress(int64_t prompt_size, FreePlaces free);
  ~Progress() { cancel(); }

  void add_token(int32_t id, std::optional<TokenLogprobs> logprobs);
  void add_text(std::string_view text);

  // The first of these ends it, and the others then do nothing.
  void stop(Generation::StopReason reason);
  void fail_with(std::exception_ptr failure);
  // It takes no lock.
  void cancel() noexcept { end(); }

  const std::atomic<bool>& ended() const { return ended_; }
  Generation::StopReason stop_reason() const { return stop_reason_; }
  // As Generation's.
  std::string take();
  std::vector<int32_t> tokens();
  std::vector<TokenLogprobs> logprobs(int64_t start);

  const int64_t prompt_size;
  std::atomic<int64_t> cached_size = 0;

 private:
  // False if it had ended already.
  bool end() noexcept;

  FreePlaces free_;
  // With neither a reason nor a failure, it was cancelled.
  std::atomic<bool> ended_ = false;
  std::atomic<Generation::StopReason> stop_reason_ = Generation::StopReason::none;

  ForkMutex mutex_;
  std::exception_ptr failure_;
  std::string text_;  // Not yet taken.
  std::vector<int32_t> tokens_;
  std::vector<TokenLogprobs> logprobs_;
};

}  // namespace rabbet::language
