#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "formats/gguf/parse.h"
#include "language/tokenizer/definition.h"
#include "language/tokenizer/gguf_names.h"
#include "language/tokenizer/split_rules.h"

namespace rabbet::tokenizing {
namespace {

// SentencePiece's, for a file that names none.
constexpr int32_t kSentencePieceBos = 1, kSentencePieceEos = 2;

TokenKind kind_of_type(int64_t type) {
  if (std::in_range<uint8_t>(type)) {
    switch (static_cast<GgufTokenType>(type)) {
      case GgufTokenType::normal:
        return TokenKind::normal;
      case GgufTokenType::unknown:
      case GgufTokenType::control:
        return TokenKind::control;
      case GgufTokenType::user_defined:
        return TokenKind::literal;
      case GgufTokenType::unused:
        return TokenKind::unused;
      case GgufTokenType::byte:
        return TokenKind::byte;
    }
  }
  refuse("token type {} (tokenizer.ggml.token_type) is not supported", type);
}

class GgufReader {
 public:
  explicit GgufReader(const gguf::Metadata& metadata) : metadata_(metadata) {}

  Definition read(const std::string& model) {
    if (model != "gpt2" && model != "llama") {
      refuse("the tokenizer '{}' (tokenizer.ggml.model) is not supported; gpt2 and llama are",
             model);
    }
    refuse_other_settings();
    read_vocabulary();
    model == "gpt2" ? read_byte_level() : read_sentencepiece();
    result_.chat_settings = read_chat_settings(metadata_, vocabulary_);
    return std::move(result_);
  }

 private:
  bool flag(std::string_view name, bool otherwise = false) const {
    return metadata_.boolean(ggml_key(name)).value_or(otherwise);
  }

  std::optional<int32_t> token(std::string_view name) const {
    const auto id = metadata_.integer(ggml_key(name));
    // Some writers put -1, or its unsigned form, for a token that there is not.
    if (!id || *id == kNone || *id == static_cast<uint32_t>(kNone)) return std::nullopt;
    if (*id < 0 || *id >= vocabulary_.size()) {
      fail("key '{}' is {}, but there are {} tokens", ggml_key(name), *id, vocabulary_.size());
    }
    return static_cast<int32_t>(*id);
  }

  void require(std::string_view name) const {
    if (!metadata_.has(ggml_key(name))) fail("the tokenizer has no key '{}'", ggml_key(name));
  }

  static void check_one_each(std::string_view name, size_t values, size_t tokens) {
    if (values == tokens) return;
    fail("key '{}' has {} values, but there are {} tokens", ggml_key(name), values, tokens);
  }

  void refuse_other_settings() const {
    for (const char* name : {"normalizer.lowercase", "normalizer.strip_accents"}) {
      if (flag(name)) refuse("key '{}' is not supported", ggml_key(name));
    }
    for (const char* name : {"precompiled_charsmap", "metaspace.prepend_scheme"}) {
      const auto found = metadata_.entries().find(ggml_key(name));
      if (found != metadata_.entries().end() && found->second.count > 0) {
        refuse("key '{}' is not supported", ggml_key(name));
      }
    }
  }

  void read_vocabulary() {
    require("tokens");
    StringList texts;
    for (const gguf::Strings list = metadata_.strings(ggml_key("tokens"));
         const std::string_view text : list.items) {
      texts.push_back(text);
    }
    std::vector<TokenKind> kinds(texts.size(), TokenKind::normal);
    if (metadata_.has(ggml_key("token_type"))) {
      const Dims types = metadata_.integers(ggml_key("token_type"));
      check_one_each("token_type", types.size(), texts.size());
      for (size_t id = 0; id < types.size(); ++id) {
        kinds[id] = kind_of_type(types[id]);
        if (types[id] == static_cast<int64_t>(GgufTokenType::unknown)) unknown_ = id;
      }
    }
    vocabulary_ = Vocabulary(std::move(texts), std::move(kinds));
  }

  std::vector<AddedToken> tokens_of(TokenKind kind) const {
    std::vector<AddedToken> tokens;
    for (int32_t id = 0; id < vocabulary_.size(); ++id) {
      if (vocabulary_.kind(id) != kind) continue;
      tokens.push_back({std::string(vocabulary_.text(id)), id, kind == TokenKind::control});
    }
    return tokens;
  }

  void read_bos(bool adds_by_default, std::optional<int32_t> default_id) {
    if (!flag("add_bos_token", adds_by_default)) return;
    const auto id = metadata_.has(ggml_key("bos_token_id")) ? token("bos_token_id") : default_id;
    if (id) {
      result_.prompt_prefix.push_back(*id);
    } else if (flag("add_bos_token")) {
      fail("key '{}' is set, but there is no '{}'", ggml_key("add_bos_token"),
           ggml_key("bos_token_id"));
    }
  }

  void read_byte_level() {
    const auto name = metadata_.string(ggml_key("pre"));
    if (!name) refuse("the tokenizer names no splitting rule (tokenizer.ggml.pre)");
    const SplitRule rule = split_rule(*name);
    // Not so add_space_prefix: the converter copies it from a setting that these do not follow.
    if (flag("remove_extra_whitespaces")) {
      refuse("key '{}' is not supported with gpt2", ggml_key("remove_extra_whitespaces"));
    }
    std::vector<AddedToken> added = tokens_of(TokenKind::control);
    std::ranges::move(tokens_of(TokenKind::literal), std::back_inserter(added));
    result_.raw_tokens = AddedTokens(std::move(added));
    if (flag("normalizer.nfc", rule.nfc)) result_.normalizer = {NormalForm{.composed = true}};
    for (const std::string_view pattern : rule.patterns) {
      result_.splitter.emplace_back(Split{Pattern::regex(std::string(pattern))});
    }
    result_.splitter.emplace_back(ToByteAlphabet{});
    result_.bpe = {.pairs = MergeList(vocabulary_, merge_halves(), MergeList::IfNoToken::skip),
                   .whole_words = rule.whole_words};
    result_.spelling.byte_alphabet = true;
    read_bos(rule.adds_bos, std::nullopt);
  }

  StringList merge_halves() const {
    require("merges");
    StringList halves;
    const gguf::Strings lines = metadata_.strings(ggml_key("merges"));
    for (const std::string_view line : lines.items) add_merge(halves, line);
    return halves;
  }

  void read_sentencepiece() {
    const std::string rule = metadata_.string(ggml_key("pre")).value_or("default");
    if (rule != "default" && rule != "llama-spm") {
      refuse("the splitting rule '{}' (tokenizer.ggml.pre) is not supported with llama", rule);
    }
    result_.raw_tokens = AddedTokens(with_stripping(tokens_of(TokenKind::control)));
    std::vector<AddedToken> literals = with_stripping(tokens_of(TokenKind::literal));
    // The converter writes the marks in some of these as spaces.
    const TextSteps marking = {Replace{Pattern::literal(" "), kSpaceMark}};
    for (AddedToken& literal : literals) literal.text = rewritten(marking, literal.text);
    result_.normalized_tokens = AddedTokens(std::move(literals));

    const bool adds_space = flag("add_space_prefix", true);
    const bool trims = flag("remove_extra_whitespaces");
    TextSteps& steps = result_.normalizer;
    if (flag("normalizer.nfc")) steps.emplace_back(NormalForm{.composed = true});
    if (trims) steps.emplace_back(Replace{Pattern::regex(R"(\A +|(?<= ) +)"), ""});
    if (adds_space) steps.emplace_back(Prepend{kSpaceMark});
    steps.push_back(marking[0]);
    if (trims) steps.emplace_back(Replace{Pattern::regex(R"((?<!▁)▁+\z)"), ""});

    result_.bpe = {.pairs = scores(),
                   .unknown = token("unknown_token_id").value_or(unknown_),
                   .fuse_unknown = true};
    result_.bpe.fall_back_on_bytes(vocabulary_);
    result_.spelling = {
        .byte_tokens = true, .space_mark = kSpaceMark, .drops_first_space = adds_space};
    const auto if_control = [&](int32_t id) {
      const bool is_control = id < vocabulary_.size() && vocabulary_.kind(id) == TokenKind::control;
      return is_control ? std::optional(id) : std::nullopt;
    };
    read_bos(/*adds_by_default=*/true, if_control(kSentencePieceBos));
    if (!metadata_.has(ggml_key("eos_token_id")) && if_control(kSentencePieceEos)) {
      result_.end_tokens.push_back(kSentencePieceEos);
    }
  }

  Scores scores() const {
    require("scores");
    const std::vector<double> values = metadata_.reals(ggml_key("scores"));
    check_one_each("scores", values.size(), vocabulary_.size());
    if (std::ranges::any_of(values, [](double score) { return std::isnan(score); })) {
      fail("key '{}' holds a NaN", ggml_key("scores"));
    }
    return {values.begin(), values.end()};
  }

  // Phi-3's added tokens take the white space after them. GGUF has no key for that, and its files
  // count on being known by the model's name.
  std::vector<AddedToken> with_stripping(std::vector<AddedToken> tokens) const {
    const std::string name = metadata_.string("general.name").value_or("");
    if (strcasestr(name.c_str(), "phi-3") == nullptr &&
        strcasestr(name.c_str(), "phi3") == nullptr) {
      return tokens;
    }
    for (AddedToken& added : tokens) {
      added.strips_right =
          added.text != "<unk>" && added.text != "<s>" && added.text != "<|endoftext|>";
    }
    return tokens;
  }

  const gguf::Metadata& metadata_;
  Definition result_;
  Vocabulary& vocabulary_ = result_.vocabulary;
  int32_t unknown_ = kNone;
};

}  // namespace

std::optional<Definition> read_gguf(const std::shared_ptr<const File>& file) {
  const gguf::Header header = gguf::parse(file);
  const auto model = header.metadata.string(ggml_key("model"));
  if (!model || model == "none" || model == "no_vocab") return std::nullopt;
  return GgufReader(header.metadata).read(*model);
}

}  // namespace rabbet::tokenizing
