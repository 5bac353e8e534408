// The settings that change logits before a token is drawn: a bias, penalties and a mask.
#pragma once

#include <unordered_map>

#include <rabbet/language.hpp>

#include "language/logits.h"

namespace rabbet::language {

class LogitRules {
 public:
  // Fails if a setting is out of range. The options must outlive it.
  LogitRules(const GenerateOptions& options, int64_t vocabulary, std::span<const int32_t> prompt);

  bool change_nothing() const {
    return !has_penalty_ && options_.logit_bias.empty() && !options_.allowed;
  }
  // Once for each token. The result holds until the next call.
  Logits apply(Logits logits);
  void note_generated(int32_t id);

 private:
  const GenerateOptions& options_;
  bool has_penalty_;
  // How often each was generated. The prompt's tokens are here too.
  std::unordered_map<int32_t, int64_t> counts_;
  std::optional<int32_t> last_;
  std::vector<float> changed_;
};

// Fails unless the value is `valid` and finite.
void check_setting(std::string_view name, double value, bool valid, std::string_view expected);

}  // namespace rabbet::language
