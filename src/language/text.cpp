// LanguageModel's calls that need only the tokenizer.
#include <algorithm>

#include "language/model.h"
#include "runtime/guarded.h"

namespace rabbet {

std::vector<int32_t> LanguageModel::encode(std::string_view text, bool special) const {
  return guarded([&] { return impl_->tokenizer().encode(text, special); });
}

std::vector<int32_t> LanguageModel::encode_prompt(std::string_view text, bool special) const {
  return guarded([&] { return impl_->tokenizer().encode_prompt(text, special); });
}

std::vector<int32_t> LanguageModel::encode_around(std::string_view text,
                                                  std::span<const TextRange> plain) const {
  return guarded([&] { return impl_->tokenizer().encode_around(text, plain); });
}

std::string LanguageModel::decode(std::span<const int32_t> ids) const {
  return guarded([&] {
    const Tokenizer& tokenizer = impl_->tokenizer();
    // Either may be the larger.
    check_ids(ids, std::max<int64_t>(impl_->vocabulary, tokenizer.size()));
    return tokenizer.decode(ids);
  });
}

std::string LanguageModel::token_bytes(int32_t id) const {
  return guarded([&] {
    const Tokenizer& tokenizer = impl_->tokenizer();
    check_ids({&id, 1}, std::max<int64_t>(impl_->vocabulary, tokenizer.size()));
    return tokenizer.token_bytes(id);
  });
}

std::vector<int32_t> LanguageModel::control_tokens() const {
  return guarded([&] {
    const Tokenizer& tokenizer = impl_->tokenizer();
    std::vector<int32_t> ids;
    for (int32_t id = 0; id < tokenizer.size(); ++id) {
      if (tokenizer.is_control(id)) ids.push_back(id);
    }
    return ids;
  });
}

const std::map<std::string, std::string>& LanguageModel::chat_settings() const {
  return impl_->tokenizer().chat_settings();
}

}  // namespace rabbet
