#include "language/logit_rules.h"

#include <cmath>

#include "base/error.h"
#include "language/model.h"

namespace rabbet::language {

void check_setting(std::string_view name, double value, bool valid, std::string_view expected) {
  if (valid && std::isfinite(value)) return;
  fail(Error::Kind::argument, "{}: expected {}, found {}", name, expected, value);
}

LogitRules::LogitRules(const GenerateOptions& options, int64_t vocabulary,
                       std::span<const int32_t> prompt)
    : options_(options),
      has_penalty_(options.repetition_penalty != 1 || options.presence_penalty != 0 ||
                   options.frequency_penalty != 0) {
  const double penalty = options.repetition_penalty;
  check_setting("repetition_penalty", penalty, penalty > 0, "more than 0");
  check_setting("presence_penalty", options.presence_penalty, true, "a finite number");
  check_setting("frequency_penalty", options.frequency_penalty, true, "a finite number");
  for (const auto& [id, bias] : options.logit_bias) {
    check_ids({&id, 1}, vocabulary, "logit_bias: token");
    if (bias != kNever) check_setting("logit_bias", bias, true, "a finite number or -inf");
  }
  if (penalty == 1) return;
  for (const int32_t id : prompt) counts_.try_emplace(id, 0);
}

Logits LogitRules::apply(Logits logits) {
  if (change_nothing()) return logits;
  changed_.assign(logits.begin(), logits.end());
  for (const auto& [id, bias] : options_.logit_bias) changed_[id] += static_cast<float>(bias);

  const auto penalty = static_cast<float>(options_.repetition_penalty);
  for (const auto& [id, count] : counts_) {
    float& logit = changed_[id];
    logit = logit < 0 ? logit * penalty : logit / penalty;
    if (count == 0) continue;
    logit -= static_cast<float>(options_.presence_penalty + options_.frequency_penalty * count);
  }

  if (!options_.allowed) return changed_;
  const std::vector<uint8_t> mask = options_.allowed(last_);
  if (const size_t bytes = (logits.size() + 7) / 8; mask.size() < bytes) {
    fail(Error::Kind::argument, "allowed: expected a mask of {} bytes or more, found {}", bytes,
         mask.size());
  }
  if (std::ranges::all_of(mask, std::logical_not())) {
    fail(Error::Kind::argument, "allowed: the mask allows no token");
  }
  apply_mask(changed_, mask);
  return changed_;
}

void LogitRules::note_generated(int32_t id) {
  last_ = id;
  if (has_penalty_) ++counts_[id];
}

}  // namespace rabbet::language
