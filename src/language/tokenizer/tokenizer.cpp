#include "language/tokenizer/tokenizer.h"

#include <filesystem>

#include "formats/decoder/model_folder.h"
#include "language/tokenizer/definition.h"
#include "language/tokenizer/utf8.h"

namespace rabbet {
namespace {

std::optional<tokenizing::Definition> read_definition(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return tokenizing::read_gguf(File::open(path));
  const decoder::ModelFolder folder{path};
  const auto open = [&](const std::string& name) {
    return folder.has(name) ? File::open(folder.path_of(name)) : nullptr;
  };
  const auto file = open("tokenizer.json");
  if (!file) return std::nullopt;
  return tokenizing::read_json(*file, open("tokenizer_config.json").get());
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
  using tokenizing::Piece, tokenizing::PieceVisit;
  if (const size_t at = find_invalid_utf8(text); at != std::string_view::npos) {
    fail(Error::Kind::argument, "the text is not UTF-8: byte {} is 0x{:02x}", at,
         static_cast<uint8_t>(text[at]));
  }
  const tokenizing::Definition& rules = *definition_;
  std::vector<int32_t> ids;
  tokenizing::WordEncoder encoder(rules.vocabulary, rules.bpe, ids);
  const PieceVisit on_word = [&](Piece word) { encoder.encode(word.text); };
  const PieceVisit on_words = [&](Piece words) { for_each_piece(rules.splitter, words, on_word); };
  const PieceVisit on_normalized = [&](Piece normalized) {
    rules.normalized_tokens.split(normalized, special, ids, on_words);
  };
  rules.raw_tokens.split({text}, special, ids,
                         [&](Piece raw) { for_each_piece(rules.normalizer, raw, on_normalized); });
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

std::span<const int32_t> Tokenizer::prompt_prefix() const { return definition_->prompt_prefix; }

std::span<const int32_t> Tokenizer::end_tokens() const { return definition_->end_tokens; }

}  // namespace rabbet
