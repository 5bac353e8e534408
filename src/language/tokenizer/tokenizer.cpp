#include "language/tokenizer/tokenizer.h"

#include <algorithm>
#include <filesystem>

#include "formats/decoder/model_folder.h"
#include "language/tokenizer/definition.h"
#include "text/utf8.h"

namespace rabbet {
namespace {

using tokenizing::Piece, tokenizing::PieceVisit, tokenizing::TextRange;

std::optional<tokenizing::Definition> read_definition(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return tokenizing::read_gguf(File::open(path));
  const decoder::ModelFolder folder{path};
  const auto open = [&](const std::string& name) {
    return folder.has(name) ? File::open(folder.path_of(name)) : nullptr;
  };
  const auto file = open("tokenizer.json");
  if (!file) return std::nullopt;
  auto definition = tokenizing::read_json(*file, open("tokenizer_config.json").get());
  tokenizing::add_chat_files(folder, definition.chat_settings);
  return definition;
}

void check_text(std::string_view text, std::span<const TextRange> plain) {
  if (const size_t at = find_invalid_utf8(text); at != std::string_view::npos) {
    fail(Error::Kind::argument, "the text is not UTF-8: byte {} is 0x{:02x}", at,
         static_cast<uint8_t>(text[at]));
  }
  const auto is_bound = [&](size_t at) {
    return at == text.size() || (at < text.size() && !is_continuation(text[at]));
  };
  size_t done = 0;
  for (const auto& [start, end] : plain) {
    if (start < done || end < start || !is_bound(start) || !is_bound(end)) {
      fail(Error::Kind::argument,
           "the range from {} to {} is out of order, cuts a character or leaves the text", start,
           end);
    }
    done = end;
  }
}

// Normalizes the piece's ranges, and what lies between them, each by itself, so that it is known
// where they lie in the result. `ranges` count from `offset` bytes before the piece.
std::string normalize_apart(const tokenizing::TextSteps& steps, Piece piece, size_t offset,
                            std::span<const TextRange> ranges, std::vector<TextRange>& moved) {
  tokenizing::TextSteps later_steps;
  for (const tokenizing::TextStep& step : steps) {
    if (!std::holds_alternative<tokenizing::Prepend>(step)) later_steps.push_back(step);
  }
  std::string text;
  size_t done = 0;
  const auto add_until = [&](size_t bound) {
    const size_t end = std::min(std::max(bound, offset) - offset, piece.text.size());
    text += rewritten(done == 0 ? steps : later_steps, piece.part(done, end).text);
    done = end;
    return text.size();
  };
  for (const auto& [start, end] : ranges) {
    if (done == piece.text.size()) break;
    const size_t first = add_until(start);
    if (first < add_until(end)) moved.emplace_back(first, text.size());
  }
  add_until(offset + piece.text.size());
  return text;
}

}  // namespace

std::shared_ptr<const Tokenizer> Tokenizer::open(const std::string& path) try {
  auto definition = read_definition(path);
  return definition ? std::make_shared<const Tokenizer>(std::move(*definition)) : nullptr;
} catch (const Error& error) {
  fail(error.kind(), "'{}': {}", path, error.what());
}

Tokenizer::Tokenizer(tokenizing::Definition definition)
    : definition_(std::make_unique<const tokenizing::Definition>(std::move(definition))) {}

Tokenizer::~Tokenizer() = default;

std::vector<int32_t> Tokenizer::encode(std::string_view text, bool special) const {
  const TextRange all(0, text.size());
  return encode_around(text, {&all, special ? 0U : 1U});
}

std::vector<int32_t> Tokenizer::encode_prompt(std::string_view text, bool special) const {
  std::vector<int32_t> ids = encode(text, special);
  const std::span<const int32_t> prefix = prompt_prefix();
  if (std::ranges::mismatch(prefix, ids).in1 != prefix.end()) {
    ids.insert(ids.begin(), prefix.begin(), prefix.end());
  }
  return ids;
}

std::vector<int32_t> Tokenizer::encode_around(std::string_view text,
                                              std::span<const TextRange> plain) const {
  check_text(text, plain);
  const tokenizing::Definition& rules = *definition_;
  std::vector<int32_t> ids;
  tokenizing::WordEncoder encoder(rules.vocabulary, rules.bpe, ids);
  const PieceVisit on_word = [&](Piece word) { encoder.encode(word.text); };
  const PieceVisit on_words = [&](Piece words) { for_each_piece(rules.splitter, words, on_word); };
  std::span<const TextRange> ahead = plain;
  rules.raw_tokens.split({text}, plain, ids, [&](Piece raw) {
    const size_t start = raw.text.data() - text.data(), end = start + raw.text.size();
    while (!ahead.empty() && ahead[0].second <= start) ahead = ahead.subspan(1);
    const bool has_plain = !ahead.empty() && ahead[0].first < end;
    const bool is_mixed = has_plain && (ahead[0].first > start || ahead[0].second < end);
    if (is_mixed && rules.normalized_tokens.has_control()) {
      std::vector<TextRange> moved;
      const std::string normalized = normalize_apart(rules.normalizer, raw, start, ahead, moved);
      return rules.normalized_tokens.split({normalized, raw.is_first}, moved, ids, on_words);
    }
    for_each_piece(rules.normalizer, raw, [&](Piece normalized) {
      const TextRange all(0, normalized.text.size());
      rules.normalized_tokens.split(normalized, {&all, has_plain ? 1U : 0U}, ids, on_words);
    });
  });
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  Detokenizer detokenizer(*this, /*start_text=*/true);
  std::string text;
  Pace pace;
  for (const int32_t id : ids) {
    pace();
    text += detokenizer.push(id);
  }
  return text + detokenizer.finish();
}

int32_t Tokenizer::size() const { return definition_->vocabulary.size(); }

bool Tokenizer::is_control(int32_t id) const {
  return id >= 0 && id < size() &&
         definition_->vocabulary.kind(id) == tokenizing::TokenKind::control;
}

const std::map<std::string, std::string>& Tokenizer::chat_settings() const {
  return definition_->chat_settings;
}

std::span<const int32_t> Tokenizer::prompt_prefix() const { return definition_->prompt_prefix; }

std::span<const int32_t> Tokenizer::end_tokens() const { return definition_->end_tokens; }

}  // namespace rabbet
