#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace rabbet::tokenizing {

// What to look for in a text. Safe from many threads.
class Pattern {
 public:
  static Pattern literal(std::string text);
  // In Oniguruma's syntax.
  static Pattern regex(std::string text);

  using Visit = std::function<void(size_t start, size_t end)>;
  // From left to right, in valid UTF-8. Fails if the work grows faster than the text.
  void for_each_match(std::string_view text, const Visit& visit) const;
  bool is_in(std::string_view text) const;
  const std::string& text() const { return text_; }

 private:
  void for_each_literal(std::string_view text, const Visit& visit) const;

  std::string text_;
  std::shared_ptr<pcre2_real_code_8> code_;  // Null for a literal.
};

}  // namespace rabbet::tokenizing
