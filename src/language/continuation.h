// One generation's way from logits to text: it chooses a token, decodes it, and sees when to stop.
#pragma once

#include "language/logit_rules.h"
#include "language/model.h"
#include "language/progress.h"
#include "language/sampler.h"
#include "language/stop_strings.h"

namespace rabbet::language {

class Continuation {
 public:
  // Fails if the prompt or a setting does not fit the model.
  Continuation(const LoadedModel& model, std::span<const int32_t> prompt, GenerateOptions options,
               FreePlaces free);
  Continuation(const Continuation&) = delete;
  Continuation& operator=(const Continuation&) = delete;

  // False if the token that a device draws by `sampling` is all that it needs.
  bool needs_logits() const { return options_.logprobs || !rules_.change_nothing(); }
  Sampling sampling() const { return sampler_.for_device(); }
  // Adds a token to the text, and gives it. `drawn` is the device's, or -1. The `logits` may be
  // empty if they are not needed and there is such a token.
  int32_t add_token(Logits logits, int32_t drawn);

  const std::shared_ptr<Progress> progress;

 private:
  void decode(int32_t id);
  void finish(std::string_view last_piece, Generation::StopReason reason);

  const LoadedModel& model_;
  const GenerateOptions options_;
  LogitRules rules_;
  Sampler sampler_;
  Detokenizer detokenizer_;
  StopStrings stop_strings_;
  int64_t generated_ = 0;
};

}  // namespace rabbet::language
