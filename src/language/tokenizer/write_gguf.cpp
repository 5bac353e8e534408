#include <algorithm>
#include <cmath>

#include "formats/gguf/write.h"
#include "language/tokenizer/definition.h"
#include "language/tokenizer/gguf_names.h"
#include "language/tokenizer/split_rules.h"
#include "language/tokenizer/tokenizer.h"
#include "text/utf8.h"

namespace rabbet::tokenizing {
namespace {

[[noreturn]] void refuse_tokenizer(std::string_view reason) {
  refuse(
      "GGUF cannot express this model's tokenizer: {}. To do without that, quantize the GGUF file "
      "that llama.cpp's converter makes of the folder",
      reason);
}

class GgufKeyWriter {
 public:
  GgufKeyWriter(const Definition& definition, int32_t size, gguf::Keys& keys)
      : definition_(definition),
        vocabulary_(definition.vocabulary),
        size_(size),
        merges_(std::get<MergeList>(definition.bpe.pairs).all()),
        keys_(keys) {}

  void write() {
    list_tokens();
    definition_.spelling.byte_alphabet ? write_byte_level() : write_sentencepiece();
    keys_.set_strings(ggml_key("tokens"), texts_);
    keys_.set_integers(ggml_key("token_type"), types_);
    write_chat_settings();
    const std::vector<int32_t>& prefix = definition_.prompt_prefix;
    if (prefix.size() > 1) refuse_tokenizer("it puts several tokens in front of a text");
    keys_.set_boolean(ggml_key("add_bos_token"), !prefix.empty());
    if (!prefix.empty()) keys_.set_integer(ggml_key("bos_token_id"), prefix[0]);
  }

 private:
  bool has_type(int32_t id, GgufTokenType type) const {
    return types_[id] == static_cast<int32_t>(type);
  }
  void set_type(int32_t id, GgufTokenType type) {
    if (id >= 0 && id < size_) types_[id] = static_cast<int32_t>(type);
  }

  // There is one for each row of the embedding, and no two are alike.
  void list_tokens() {
    types_.resize(size_);
    for (int32_t id = 0; id < size_; ++id) {
      const bool is_used = id < vocabulary_.size() && !vocabulary_.text(id).empty();
      texts_.push_back(is_used ? std::string(vocabulary_.text(id)) : fmt::format("[PAD{}]", id));
      set_type(id, is_used ? GgufTokenType::normal : GgufTokenType::unused);
    }
    for (const AddedTokens* list : {&definition_.raw_tokens, &definition_.normalized_tokens}) {
      for (const AddedToken& added : list->all()) {
        set_type(added.id, added.is_control ? GgufTokenType::control : GgufTokenType::user_defined);
        strips_right_ = strips_right_ || added.strips_right;
      }
    }
  }

  [[noreturn]] static void refuse_step() {
    refuse_tokenizer("it changes or splits a text in a way that GGUF has no name for");
  }
  static void expect_nfc(const TextStep& step) {
    const auto* form = std::get_if<NormalForm>(&step);
    if (form == nullptr || form->compatible || !form->composed) refuse_step();
  }

  void write_byte_level() {
    SplitRule own{.whole_words = definition_.bpe.whole_words,
                  .nfc = !definition_.normalizer.empty()};
    for (const TextStep& step : definition_.normalizer) expect_nfc(step);
    for (const TextStep& step : definition_.splitter) {
      const auto* split = std::get_if<Split>(&step);
      // The known patterns leave nothing between their matches, so removing that is the same.
      using enum Split::Matches;
      if (split != nullptr && split->matches == (split->invert ? removed : alone)) {
        own.patterns.push_back(split->pattern.text());
      } else if (!std::holds_alternative<ToByteAlphabet>(step)) {
        refuse_step();
      }
    }
    const std::optional<SplitRule> rule = split_rule_like(own);
    if (!rule) refuse_tokenizer("it splits a text by a rule that has no known name");
    keys_.set_string(ggml_key("model"), "gpt2");
    keys_.set_string(ggml_key("pre"), rule->names[0]);
    if (own.nfc != rule->nfc) keys_.set_boolean(ggml_key("normalizer.nfc"), own.nfc);
    std::vector<std::string> lines;
    for (const MergeList::Merge& merge : merges_) {
      if (std::max({merge.left, merge.right, merge.result}) >= size_) continue;
      lines.push_back(fmt::format("{} {}", texts_[merge.left], texts_[merge.right]));
    }
    keys_.set_strings(ggml_key("merges"), lines);
  }

  // Gives whether a space is put in front.
  bool write_marking_steps() {
    bool adds_space = false;
    for (const TextSteps* steps : {&definition_.normalizer, &definition_.splitter}) {
      for (const TextStep& step : *steps) {
        const auto* prepend = std::get_if<Prepend>(&step);
        const auto* replace = std::get_if<Replace>(&step);
        const auto* split = std::get_if<Split>(&step);
        const bool marks =
            replace != nullptr && replace->pattern.text() == " " && replace->text == kSpaceMark;
        // Gemma's splits at the spaces, of which none is left by then.
        const bool is_idle = split != nullptr && split->pattern.text() == " ";
        if (prepend != nullptr && prepend->text == kSpaceMark) {
          adds_space = true;
        } else if (!marks && !is_idle) {
          expect_nfc(step);
          keys_.set_boolean(ggml_key("normalizer.nfc"), true);
        }
      }
    }
    keys_.set_boolean(ggml_key("add_space_prefix"), adds_space);
    return adds_space;
  }

  void write_sentencepiece() {
    const Bpe& bpe = definition_.bpe;
    if (bpe.byte_tokens.empty() || std::ranges::count(bpe.byte_tokens, kNone) > 0)
      refuse_tokenizer("it is not byte-level, and has no token for each byte to fall back on");
    keys_.set_string(ggml_key("model"), "llama");
    keys_.set_string(ggml_key("pre"), "default");
    const bool adds_space = write_marking_steps();
    for (const int32_t id : bpe.byte_tokens) set_type(id, GgufTokenType::byte);
    if (bpe.unknown != kNone && bpe.unknown < size_) {
      keys_.set_integer(ggml_key("unknown_token_id"), bpe.unknown);
      // That type is a kind of control token.
      if (has_type(bpe.unknown, GgufTokenType::control))
        set_type(bpe.unknown, GgufTokenType::unknown);
    }
    // Readers know by this name that added tokens take the white space after them.
    if (strips_right_) keys_.set_string("general.name", "Phi3");

    // The earlier a token's first merge, the higher its score.
    std::vector<float> scores(size_, -static_cast<float>(merges_.size()));
    for (size_t rank = merges_.size(); rank-- > 0;) {
      if (merges_[rank].result < size_) scores[merges_[rank].result] = -static_cast<float>(rank);
    }
    keys_.set_reals(ggml_key("scores"), scores);
    for (int32_t id = 0; id < size_; ++id) {
      if (!has_type(id, GgufTokenType::user_defined)) continue;
      // Gemma lists its runs of spaces as added, but they come from merges. Phi-3 does not call its
      // end special, but starts a new text after it.
      if (texts_[id].starts_with(kSpaceMark)) set_type(id, GgufTokenType::normal);
      if (adds_space && texts_[id] == "</s>") set_type(id, GgufTokenType::control);
    }
  }

  void write_chat_settings() {
    constexpr std::string_view kNamed = "chat_template.";
    std::vector<std::string> template_names;
    for (const auto& [key, text] : definition_.chat_settings) {
      if (key.starts_with("chat_template")) keys_.set_string("tokenizer." + key, text);
      if (key.starts_with(kNamed)) template_names.push_back(key.substr(kNamed.size()));
      for (const auto& [name, stored] : kGgufTokenNames) {
        if (key != fmt::format("{}_token", name)) continue;
        const int64_t id = std::ranges::find(texts_, text) - texts_.begin();
        if (id < size_) keys_.set_integer(ggml_key(fmt::format("{}_token_id", stored)), id);
      }
    }
    if (!template_names.empty()) keys_.set_strings("tokenizer.chat_templates", template_names);
  }

  const Definition& definition_;
  const Vocabulary& vocabulary_;
  int32_t size_;
  std::span<const MergeList::Merge> merges_;
  gguf::Keys& keys_;
  std::vector<std::string> texts_;
  std::vector<int32_t> types_;
  bool strips_right_ = false;
};

// Merges and scores, and the rules around added tokens, agree only in most files. So each token is
// tried, and an added one also between words and between spaces.
void expect_same_tokens(const Tokenizer& own, const Definition& definition, const Tokenizer& read) {
  const auto expect_same = [&](const std::string& text) {
    if (find_invalid_utf8(text) != std::string_view::npos) return;
    const std::vector<int32_t> ids = own.encode(text, /*special=*/true);
    const bool has_rows = std::ranges::all_of(ids, [&](int32_t id) { return id < read.size(); });
    if (has_rows && ids != read.encode(text, /*special=*/true))
      refuse_tokenizer(fmt::format("the text '{}' would become other tokens", text));
  };
  expect_same(" It's  12345 words,\n\tand so on. ");
  for (const AddedTokens* list : {&definition.raw_tokens, &definition.normalized_tokens}) {
    for (const AddedToken& added : list->all()) {
      expect_same(fmt::format("a{0}b {0} c", own.token_bytes(added.id)));
    }
  }
  for (int32_t id = 0; id < own.size(); ++id) {
    check_watch();
    expect_same(own.token_bytes(id));
  }
}

}  // namespace
}  // namespace rabbet::tokenizing

void rabbet::Tokenizer::write(int32_t size, gguf::Keys& keys) const {
  tokenizing::GgufKeyWriter(*definition_, size, keys).write();
  const Tokenizer read(tokenizing::read_gguf(keys.as_file()).value_or(tokenizing::Definition()));
  tokenizing::expect_same_tokens(*this, *definition_, read);
}
