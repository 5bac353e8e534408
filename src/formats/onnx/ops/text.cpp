// Operators on the text of strings. Patterns are RE2's, whose time is linear in the text.
#include <re2/re2.h>

#include <ctime>
#include <set>

#include "base/allowance.h"
#include "base/watch.h"
#include "formats/onnx/operators.h"
#include "ops/checks.h"
#include "ops/select.h"
#include "ops/strings.h"
#include "text/murmur.h"
#include "text/utf8.h"

namespace rabbet::onnx {
namespace {

using Expression = std::shared_ptr<const RE2>;

Expression compiled(std::string_view pattern, bool longest) {
  constexpr size_t kInstructionBytes = 64;  // With what matching adds.
  RE2::Options options(RE2::Quiet);
  options.set_longest_match(longest);
  auto expression = std::make_shared<const RE2>(std::string(pattern), options);
  if (!expression->ok())
    fail("the pattern '{:.100}' is not valid: {:.100}", pattern, expression->error());
  spend_copied(kInstructionBytes * expression->ProgramSize());
  return expression;
}

// Its place in the text; npos if there is none.
struct Found {
  size_t start = std::string_view::npos, size = 0;
};

// The searches of one pattern in one text. Each is linear, but with a pattern such as a*b|a each
// reads to the text's end. RE2 does not say how far it has read, so their time is counted.
class Search {
 public:
  Search(const RE2& expression, size_t bytes)
      : expression_(expression),
        most_seconds_(1 + kStepSeconds * static_cast<double>(bytes) * expression.ProgramSize()) {}

  Found next(std::string_view text, size_t from) {
    check_watch();
    if (++count_ % kBetweenLooks == 0) check_time();
    re2::StringPiece match;
    if (from > text.size() || !expression_.Match({text.data(), text.size()}, from, text.size(),
                                                 RE2::UNANCHORED, &match, 1))
      return {};
    return {static_cast<size_t>(match.data() - text.data()), match.size()};
  }

 private:
  // For one byte and one instruction: many times what RE2's slowest engine takes.
  static constexpr double kStepSeconds = 3e-7;
  static constexpr int64_t kBetweenLooks = 256;

  // The thread's own time, which a busy machine does not lengthen.
  void check_time() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    const double seconds =
        static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
    if (count_ == kBetweenLooks) start_ = seconds;
    if (seconds - start_ > most_seconds_) {
      fail(Error::Kind::limit, "the pattern '{:.100}' reads the text again for each token",
           expression_.pattern());
    }
  }

  const RE2& expression_;
  double most_seconds_, start_ = 0;
  int64_t count_ = 0;
};

std::string_view expect_utf8(std::string_view text) {
  if (const size_t at = find_invalid_utf8(text); at != std::string_view::npos)
    fail(Error::Kind::argument, "a string is not UTF-8, at its byte {}", at);
  return text;
}

Results string_concat(const Call& call) { return joined_text(call[0], call[1]); }

PreparedLowering full_match(const NodeAttributes& node, StringTable& /*strings*/) {
  const TextMap matches = [pattern = compiled(node.string("pattern"), false)](
                              StringTable&, std::string_view text) {
    return Scalar{.whole = RE2::FullMatch({text.data(), text.size()}, *pattern)};
  };
  return [matches](const Call& call) { return map_text(call[0], DType::boolean, matches); };
}

// Without a delimiter, runs of blanks part the pieces, and none is empty.
void split_at(std::string_view text, std::string_view delimiter, int64_t most_cuts,
              Pieces& pieces) {
  constexpr std::string_view kBlanks = " \t\n\v\f\r";
  if (delimiter.empty()) text = text.substr(0, text.find_last_not_of(kBlanks) + 1);
  if (text.empty()) return;
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + delimiter.size()) {
    if (delimiter.empty()) start = text.find_first_not_of(kBlanks, start);
    end = delimiter.empty() ? text.find_first_of(kBlanks, start) : text.find(delimiter, start);
    if (std::ssize(pieces) == most_cuts) end = std::string_view::npos;
    pieces.push_back(text.substr(start, end - start));
  }
}

Results string_split(const Call& call) {
  const auto cut = [delimiter = std::string(call.string("delimiter")),
                    most = call.integer("maxsplit", -1)](std::string_view text, Pieces& pieces) {
    split_at(text, delimiter, most, pieces);
  };
  const auto [pieces, counts] = cut_text(call[0], cut, "");
  return {pieces, counts};
}

// The strings of [C] or [1,C] that are not stop words; one empty string if all are.
Value without_words(Value x, const TextMap& is_kept) {
  if (x.rank() != 1 && (x.rank() != 2 || x.dim(0) != 1))
    fail("the input must be of shape [C] or [1,C], but is {}", text(x.shape()));
  const Value kept =
      nonzero_coordinates(reshape(map_text(x, DType::boolean, is_kept), {x.size()}), false);
  if (kept.size() == 0) return full(x.builder(), kInterned, Shape(x.rank(), 1), 0);
  return gather(x, pick(kept, 0, 0), -1);
}

PreparedLowering normalize_strings(const NodeAttributes& node, StringTable& /*strings*/) {
  const std::string_view action = node.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  if (const std::string_view locale = node.string("locale");
      locale.starts_with("tr") || locale.starts_with("az"))
    refuse("the locale '{}' has rules of its own for the letter i", locale);
  const auto compared = [exact = node.flag("is_case_sensitive")](std::string_view text) {
    return exact ? std::string(text) : with_case(expect_utf8(text), false);
  };
  const auto words = std::make_shared<std::set<std::string>>();
  for (const std::string& word : node.strings("stopwords")) words->insert(compared(word));
  const TextMap is_kept = [=](StringTable&, std::string_view text) {
    return Scalar{.whole = !words->contains(compared(text))};
  };
  const TextMap change = [action](StringTable& strings, std::string_view text) {
    return Scalar{.whole = strings.intern(with_case(expect_utf8(text), action == "UPPER"))};
  };
  return [=](const Call& call) {
    const Value x = words->empty() ? cast(call[0], kInterned) : without_words(call[0], is_kept);
    return action == "NONE" ? x : map_text(x, kInterned, change);
  };
}

// With neither a pattern nor separators, each character is a token.
struct TokenRule {
  void operator()(std::string_view text, Pieces& tokens) const {
    expect_utf8(text);
    if (marks) tokens.emplace_back("\2");
    if (pattern) {
      find_all(text, tokens);
    } else if (!separators.empty()) {
      separate(text, tokens);
    } else {
      for (; !text.empty(); text.remove_prefix(tokens.back().size()))
        tokens.push_back(first_character(text));
    }
    if (marks) tokens.emplace_back("\3");
  }

  bool keep(std::string_view token, Pieces& tokens) const {
    if (std::ssize(token) - std::ranges::count_if(token, is_continuation) < least) return false;
    tokens.push_back(token);
    return true;
  }

  static size_t next_character(std::string_view text, size_t at) {
    return at + (at < text.size() ? first_character(text.substr(at)).size() : 1);
  }

  void find_all(std::string_view text, Pieces& tokens) const {
    Search search(*pattern, text.size());
    for (Found found = search.next(text, 0); found.start != std::string_view::npos;) {
      const bool kept = keep(text.substr(found.start, found.size), tokens);
      found =
          search.next(text, kept ? found.start + found.size : next_character(text, found.start));
    }
  }

  // Each separator cuts what the one before it has left.
  void separate(std::string_view text, Pieces& tokens) const {
    Pieces parts{text};
    for (const Expression& separator : separators) {
      Search search(*separator, text.size());
      for (const std::string_view part : std::exchange(parts, {})) {
        for (size_t at = 0; at < part.size();) {
          const Found found = search.next(part, at);
          keep(part.substr(at, found.start - at), parts);
          if (found.start == std::string_view::npos) break;
          at = found.size > 0 ? found.start + found.size : next_character(part, found.start);
        }
      }
    }
    tokens.insert(tokens.end(), parts.begin(), parts.end());
  }

  bool marks;
  int64_t least;
  Expression pattern;
  std::vector<Expression> separators;
};

PreparedLowering tokenize(const NodeAttributes& node, StringTable& /*strings*/) {
  TokenRule rule{node.flag("mark"), positive(node.integer("mincharnum"), "mincharnum")};
  const std::vector<std::string>& separators = node.strings("separators");
  const std::string_view pattern = node.string("tokenexp");
  if (separators.empty() == pattern.empty()) fail("it must have either 'separators' or 'tokenexp'");
  if (!pattern.empty() && pattern != ".") rule.pattern = compiled(pattern, true);
  for (const std::string& separator : separators) {
    if (separators.size() > 1 || !separator.empty())
      rule.separators.push_back(compiled(separator, true));
  }
  return [rule, padding = std::string(node.string("pad_value"))](const Call& call) {
    const Value tokens = cut_text(call[0], rule, padding).pieces;
    // If no string has a token, there are no marks either.
    return rule.marks && tokens.dim(-1) == 2 ? slice(tokens, -1, 0, 0) : tokens;
  };
}

// A number is hashed by its bytes.
Results murmur(const Call& call) {
  const auto seed = static_cast<uint32_t>(call.integer("seed", 0));
  return map_bytes(call[0], call.flag("positive", true) ? DType::u32 : DType::i32,
                   [seed](StringTable&, std::string_view bytes) {
                     return Scalar{.whole = murmur_hash(bytes, seed)};
                   });
}

constexpr Operator kTextTable[] = {
    {"RegexFullMatch", nullptr, 1, "pattern", full_match},
    {"StringConcat", string_concat, 2},
    {"StringNormalizer", nullptr, 1, "case_change_action is_case_sensitive locale stopwords",
     normalize_strings},
    {"StringSplit", string_split, 1, "delimiter maxsplit"},
    {"com.microsoft.MurmurHash3", murmur, 1, "positive seed"},
    {"com.microsoft.Tokenizer", nullptr, 1, "mark mincharnum pad_value separators tokenexp",
     tokenize},
};

}  // namespace

const Operators kText = kTextTable;

}  // namespace rabbet::onnx
