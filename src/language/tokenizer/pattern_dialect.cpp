#include "language/tokenizer/pattern_dialect.h"

#include <algorithm>
#include <charconv>
#include <vector>

#include "base/error.h"
#include "language/tokenizer/unicode_tables.h"
#include "text/utf8.h"

namespace rabbet::tokenizing {
namespace {

// PCRE2's own \s also takes U+180E.
constexpr std::string_view kSpaceMembers = R"(\t-\r\x{85}\p{Z})";
constexpr std::string_view kCategories =
    " L Lu Ll Lt Lm Lo M Mn Mc Me N Nd Nl No P Pc Pd Ps Pe Pi Pf Po S Sm Sc Sk So Z Zs Zl Zp Cc "
    "Cf ";
// What a failed repeat has read is not counted as work, so it must be little.
constexpr unsigned kMostRepeats = 1024;

class Translator {
 public:
  explicit Translator(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  std::string translate() {
    while (!rest_.empty()) {
      item_ = rest_;
      if (take("\\")) {
        escape();
      } else if (take("[")) {
        open_class();
      } else if (classes_ > 0) {
        class_member();
      } else if (take("(")) {
        open_group();
      } else if (take("{")) {
        repeat();
      } else {
        if (rest_.starts_with(')') && caseless_.size() > 1) caseless_.pop_back();
        copy_character();
      }
    }
    return result_;
  }

 private:
  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string_view take_until(char end) {
    const std::string_view text = rest_.substr(0, rest_.find(end));
    rest_.remove_prefix(text.size());
    if (!take({&end, 1})) refuse_item();
    return text;
  }

  // Names all that has been read of the item, and the character after that.
  [[noreturn]] void refuse_item(bool with_next = false) const {
    const size_t next = with_next && !rest_.empty() ? first_character(rest_).size() : 0;
    refuse("'{}' in the pattern '{}' is not supported",
           item_.substr(0, item_.size() - rest_.size() + next), pattern_);
  }

  void copy_character() {
    const std::string_view character = first_character(rest_);
    if (caseless_.back()) check_caseless(character);
    result_ += character;
    take(character);
  }

  // The two agree on single ASCII letters. To Oniguruma, "ss" also matches "ß".
  void check_caseless(std::string_view character) {
    std::string pair(rest_.substr(0, 2));
    for (char& letter : pair) letter |= 'a' ^ 'A';
    constexpr std::string_view kLigatures[] = {"ss", "st", "ff", "fi", "fl"};
    if (!is_ascii(character)) refuse_item(/*with_next=*/true);
    if (classes_ == 0 && std::ranges::count(kLigatures, pair) > 0) {
      take(character);
      refuse_item(/*with_next=*/true);
    }
  }

  void add_class(std::string_view members, bool negated) {
    if (caseless_.back() || (negated && classes_ > 0)) refuse_item();
    result_ +=
        classes_ > 0 ? std::string(members) : fmt::format("[{}{}]", negated ? "^" : "", members);
  }

  void add_category(std::string_view name, bool negated) {
    if (name.size() > 2 || kCategories.find(fmt::format(" {} ", name)) == std::string_view::npos) {
      refuse_item();
    }
    std::string members = fmt::format(R"(\p{{{}}})", name);
    for (const CharacterRange& range : kNewerCharacters) {
      if (!range.category.starts_with(name)) continue;
      members +=
          fmt::format(R"(\x{{{:x}}}-\x{{{:x}}})", uint32_t{range.first}, uint32_t{range.last});
    }
    add_class(members, negated);
  }

  void add_code_point(std::string_view digits) {
    const bool is_hex =
        digits.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos;
    if (!is_hex || caseless_.back()) refuse_item();
    result_ += fmt::format(R"(\x{{{}}})", digits);
  }

  void escape() {
    if (rest_.empty()) refuse_item();
    const char letter = rest_[0];
    const bool is_capital = letter >= 'A' && letter <= 'Z';
    constexpr size_t kUnicodeDigits = 4;
    if (take("s") || take("S")) {
      add_class(kSpaceMembers, is_capital);
    } else if (take("d") || take("D")) {
      add_category("Nd", is_capital);
    } else if (take("p{") || take("P{")) {
      add_category(take_until('}'), is_capital);
    } else if (take("x{")) {
      add_code_point(take_until('}'));
    } else if (take("u")) {
      const std::string_view digits = rest_.substr(0, kUnicodeDigits);
      take(digits);
      add_code_point(digits);
    } else if (means_the_same(rest_)) {
      result_ += '\\';
      copy_character();
    } else {
      refuse_item(/*with_next=*/true);
    }
  }

  // Of what follows a backslash. From \x80 on, Oniguruma means a byte.
  static bool means_the_same(std::string_view escaped) {
    constexpr std::string_view kAlike = "afnrtAzZ !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~";
    if (escaped[0] == 'x') return escaped.size() > 1 && escaped[1] >= '0' && escaped[1] <= '7';
    return kAlike.find(escaped[0]) != std::string_view::npos;
  }

  // A class within a class adds its members.
  void open_class() {
    if (++classes_ == 1) result_ += take("^") ? "[^" : "[";
    const bool is_inner = classes_ > 1;
    if (rest_.starts_with(']') || rest_.starts_with(':') ||
        (is_inner && (rest_.starts_with('^') || rest_.starts_with('-')))) {
      refuse_item(/*with_next=*/true);
    }
    // To PCRE2, "[.a.]" and "[=a=]" are POSIX's.
    if (rest_.starts_with('.') || rest_.starts_with('=')) result_ += '\\';
  }

  void class_member() {
    if (take("&&") || take("-[") || (classes_ > 1 && (take("-]") || take("]-")))) refuse_item();
    if (!take("]")) return copy_character();
    if (--classes_ == 0) result_ += ']';
  }

  void open_group() {
    const auto open = [&](std::string_view opening, bool caseless) {
      result_ += opening;
      caseless_.push_back(caseless || caseless_.back());
    };
    if (take("?i:")) return open("(?i:", true);
    for (const std::string_view opening : {"(?:", "(?=", "(?!", "(?>", "(?<=", "(?<!"}) {
      if (take(opening.substr(1))) return open(opening, false);
    }
    if (take("?") || take("*")) refuse_item(/*with_next=*/true);
    open("(?:", false);
  }

  // To Oniguruma, "{2}?" and "{1,3}+" are a repeat of a repeat.
  void repeat() {
    const std::string_view counts = take_until('}');
    const size_t comma = counts.find(',');
    const bool is_range = comma != std::string_view::npos;
    const auto is_count = [](std::string_view digits) {
      unsigned count = 0;
      const auto [end, error] = std::from_chars(digits.begin(), digits.end(), count);
      return error == std::errc() && end == digits.end() && count <= kMostRepeats;
    };
    const std::string_view most = is_range ? counts.substr(comma + 1) : "";
    if (!is_count(counts.substr(0, comma)) || (!most.empty() && !is_count(most))) refuse_item();
    if (take("+") || (!is_range && take("?"))) refuse_item();
    result_ += fmt::format("{{{}}}", counts);
  }

  const std::string_view pattern_;
  std::string_view rest_, item_;  // The item that is being read, and all after it.
  std::string result_;
  int classes_ = 0;                    // That are open.
  std::vector<bool> caseless_{false};  // For the whole, and for each open group.
};

}  // namespace

std::string to_pcre2(std::string_view pattern) { return Translator(pattern).translate(); }

}  // namespace rabbet::tokenizing
