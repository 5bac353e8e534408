#include <algorithm>
#include <charconv>
#include <unordered_map>
#include <utility>

#include "formats/document.h"
#include "language/tokenizer/definition.h"
#include "language/tokenizer/json_components.h"

namespace rabbet::tokenizing {
namespace {

using decoder::Config;

// So many ids may have no token, beyond one for each that has. The tables grow with the largest.
constexpr size_t kSpareIds = 1 << 16;
// Values beside the tokens and merges. Each takes about 100 bytes, and real files have hundreds.
constexpr size_t kMostSettings = 1 << 17;

struct ListedToken {
  AddedToken token;
  bool is_normalized;
};

int32_t parse_id(std::string_view digits, std::string_view token) {
  int32_t id = kNone;
  if (std::from_chars(digits.begin(), digits.end(), id).ptr != digits.end() || id < 0) {
    fail("the token '{}' has the id '{}'", token, digits);
  }
  return id;
}

ListedToken listed_token(Document entry, const std::string& list) {
  const Config config(std::move(entry), list);
  const auto flag = [&](std::string_view key) { return config.boolean(key).value_or(false); };
  return {.token = {.text = required_string(config, "content"),
                    .id = kNone,
                    .is_control = flag("special"),
                    .single_word = flag("single_word"),
                    .strips_left = flag("lstrip"),
                    .strips_right = flag("rstrip")},
          .is_normalized = config.boolean("normalized").value_or(!flag("special"))};
}

// A token's text, which a tokenizer_config.json may wrap in an object.
std::optional<std::string> named_token(const Document& settings, std::string_view key) {
  const Document* value = settings.find(key);
  if (value != nullptr && value->kind == "object") value = value->find("content");
  if (value == nullptr || value->kind == "null") return std::nullopt;
  return value->string();
}

class JsonReader {
 public:
  Definition read(const File& file, const File* settings_file) {
    const Config root(parse(file, "tokenizer.json", &JsonReader::take_large), "tokenizer.json");
    const Config model = root.object("model");
    check_model(model);
    result_.normalizer = read_normalizer(root);
    result_.splitter = read_splitter(root);
    result_.spelling = read_spelling(root);
    Document settings{.kind = "object"};
    if (settings_file != nullptr) {
      settings = parse(*settings_file, "tokenizer_config.json", &JsonReader::take_later_token);
    }

    build_vocabulary();
    add_tokens();
    read_bpe(model);
    for (const int64_t id : read_prompt_prefix(root)) {
      if (id < 0 || id >= vocabulary_.size()) fail("the post-processor adds no such token: {}", id);
      result_.prompt_prefix.push_back(id);
    }
    read_settings(settings);
    result_.chat_settings = read_chat_settings(settings);
    return std::move(result_);
  }

 private:
  using Take = bool (JsonReader::*)(std::span<const Document> around, Document& value);

  Document parse(const File& file, std::string_view name, Take take) try {
    size_t kept = 0;
    return parse_json(file, [&](std::span<const Document> around, Document& value) {
      const size_t members = value.items.size();
      const bool taken = (this->*take)(around, value);
      kept = taken ? kept - members : kept + 1;
      if (kept > kMostSettings) refuse("it has more than {} settings", kMostSettings);
      return taken;
    });
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }

  // The long lists go straight into flat ones.
  bool take_large(std::span<const Document> around, Document& value) {
    const auto within = [&](std::initializer_list<std::string_view> keys) {
      return std::ranges::equal(around.subspan(1), keys, {}, &Document::key);
    };
    if (within({"model", "merges"})) {
      take_merge(value);
    } else if (within({"model", "vocab"})) {
      // Other kinds of model have a list here, and are refused by their name later.
      if (around.back().kind != "object") return true;
      ids_.push_back(parse_id(value.text, value.key));
      texts_.push_back(value.key);
    } else if (within({"added_tokens"})) {
      listed_.push_back(listed_token(std::move(value), "added_tokens"));
    } else {
      return false;
    }
    return true;
  }

  void take_merge(const Document& merge) {
    if (merge.kind == "string") {
      if (!merge.text.starts_with("#version")) add_merge(halves_, merge.text);
      return;
    }
    if (merge.items.size() != 2) fail("merge {} is not two tokens", halves_.size() / 2);
    for (const Document& half : merge.items) halves_.push_back(half.string());
  }

  bool take_later_token(std::span<const Document> around, Document& value) {
    if (around.size() != 2 || around.back().key != "added_tokens_decoder") return false;
    const int32_t id = parse_id(value.key, "added_tokens_decoder");
    later_.push_back(listed_token(std::move(value), "added_tokens_decoder"));
    later_.back().token.id = id;
    return true;
  }

  static void check_model(const Config& model) {
    // The oldest files do not name the type.
    const std::string type =
        model.has("merges") ? model.string("type").value_or("BPE") : required_string(model, "type");
    if (type != "BPE") refuse("{} is '{}', and only BPE is supported", model.name_of("type"), type);
    allow_settings(model, {"vocab", "merges", "dropout", "unk_token", "fuse_unk", "byte_fallback",
                           "ignore_merges", "continuing_subword_prefix", "end_of_word_suffix"});
    if (model.real("dropout").value_or(0) != 0) {
      refuse("{} is not supported", model.name_of("dropout"));
    }
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!model.string(key).value_or("").empty())
        refuse("{} is not supported", model.name_of(key));
    }
    if (!model.has("vocab")) fail("{} is missing", model.name_of("vocab"));
  }

  void build_vocabulary() {
    const StringList found = std::move(texts_);
    const size_t size = ids_.empty() ? 0 : size_t{1} + std::ranges::max(ids_);
    if (size > 2 * ids_.size() + kSpareIds) {
      fail("tokenizer.json has {} tokens, but ids up to {}", ids_.size(), size - 1);
    }
    std::vector<int32_t> positions(size, kNone);
    for (size_t i = 0; i < ids_.size(); ++i) {
      int32_t& position = positions[ids_[i]];
      if (position != kNone)
        fail("'{}' and '{}' are both token {}", found[position], found[i], ids_[i]);
      position = i;
    }
    StringList texts;
    std::vector<TokenKind> kinds;
    for (const int32_t position : positions) {
      texts.push_back(position == kNone ? "" : found[position]);
      kinds.push_back(position == kNone ? TokenKind::unused : TokenKind::normal);
    }
    vocabulary_ = Vocabulary(std::move(texts), std::move(kinds));
  }

  // As in `tokenizers`, a token that the vocabulary lacks gets the next id, whichever the file
  // gives it. transformers then adds those that only tokenizer_config.json has.
  void add_tokens() {
    std::ranges::stable_sort(later_, {}, [](const ListedToken& entry) { return entry.token.id; });
    std::ranges::move(later_, std::back_inserter(listed_));
    const bool has_gaps = std::cmp_not_equal(ids_.size(), vocabulary_.size());
    std::vector<AddedToken> raw, normalized;
    for (auto& [token, is_normalized] : listed_) {
      check_watch();
      if (token.text.empty() || added_ids_.contains(token.text)) continue;
      token.id = vocabulary_.find(token.text);
      if (token.id == kNone) {
        if (has_gaps) refuse("tokens are added to a vocabulary with gaps");
        token.id = vocabulary_.append(token.text, TokenKind::literal);
      }
      if (token.is_control) vocabulary_.set_kind(token.id, TokenKind::control);
      added_ids_[token.text] = token.id;
      if (is_normalized) token.text = rewritten(result_.normalizer, token.text);
      (is_normalized ? normalized : raw).push_back(std::move(token));
    }
    result_.raw_tokens = AddedTokens(std::move(raw));
    result_.normalized_tokens = AddedTokens(std::move(normalized));
  }

  // kNone if there is no such token.
  int32_t find_token(const std::optional<std::string>& text) const {
    if (!text) return kNone;
    const auto added = added_ids_.find(*text);
    return added != added_ids_.end() ? added->second : vocabulary_.find(*text);
  }

  void read_bpe(const Config& model) {
    const auto flag = [&](std::string_view key) { return model.boolean(key).value_or(false); };
    result_.bpe = {.pairs = MergeList(vocabulary_, halves_, MergeList::IfNoToken::fail),
                   .whole_words = flag("ignore_merges"),
                   .unknown = find_token(model.string("unk_token")),
                   .fuse_unknown = flag("fuse_unk")};
    if (flag("byte_fallback")) result_.bpe.fall_back_on_bytes(vocabulary_);
  }

  void read_settings(const Document& settings) {
    const Config config(settings, "tokenizer_config.json");
    for (const char* key : {"eos_token", "eot_token"}) {
      const int32_t id = find_token(named_token(settings, key));
      if (id != kNone) result_.end_tokens.push_back(id);
    }
    const auto adds_bos = config.boolean("add_bos_token");
    const int32_t bos = find_token(named_token(settings, "bos_token"));
    std::vector<int32_t>& prefix = result_.prompt_prefix;
    if (adds_bos == false) std::erase(prefix, bos);
    if (adds_bos == true && prefix.empty() && bos != kNone) prefix.push_back(bos);
  }

  StringList texts_, halves_;
  std::vector<int32_t> ids_;  // Of `texts_`.
  std::vector<ListedToken> listed_, later_;
  std::unordered_map<std::string, int32_t> added_ids_;
  Definition result_;
  Vocabulary& vocabulary_ = result_.vocabulary;
};

}  // namespace

Definition read_json(const File& file, const File* settings) {
  return JsonReader().read(file, settings);
}

}  // namespace rabbet::tokenizing
