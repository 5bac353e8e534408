// Turns text into tokens and back, as a language model's files say.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rabbet {

namespace gguf {
class Keys;
}
namespace tokenizing {
struct Definition;
}

// Safe from many threads.
class Tokenizer {
 public:
  // `path` is a GGUF file (the first of its parts) or a folder with a tokenizer.json. Null if the
  // model has no tokenizer. Errors name the file.
  static std::shared_ptr<const Tokenizer> open(const std::string& path);
  explicit Tokenizer(tokenizing::Definition definition);
  ~Tokenizer();

  // Adds nothing. Without `special`, what spells a control token stays text. Fails unless `text` is
  // UTF-8.
  std::vector<int32_t> encode(std::string_view text, bool special) const;
  // With the `prompt_prefix` in front, unless it is there.
  std::vector<int32_t> encode_prompt(std::string_view text, bool special) const;
  // Control tokens count unless they touch one of these ranges of bytes, which are in order.
  std::vector<int32_t> encode_around(std::string_view text,
                                     std::span<const std::pair<size_t, size_t>> plain) const;
  // Control tokens are spelled out. Bytes that are no UTF-8 become U+FFFD. Fails on a negative id.
  std::string decode(std::span<const int32_t> ids) const;

  // Models pad their vocabularies, so ids from here on are no error: they have no text.
  int32_t size() const;
  bool is_control(int32_t id) const;
  // What the token adds within a text.
  std::string token_bytes(int32_t id) const;
  const std::map<std::string, std::string>& chat_settings() const;
  // What the file asks to put in front of a prompt, such as a BOS token.
  std::span<const int32_t> prompt_prefix() const;
  // The tokens that end a text or a turn, beyond the model's own "stop_tokens".
  std::span<const int32_t> end_tokens() const;

  // Sets the keys for a folder's tokenizer, whose model has `size` tokens. Refuses one that would
  // then give other tokens.
  void write(int32_t size, gguf::Keys& keys) const;

 private:
  friend class Detokenizer;

  std::unique_ptr<const tokenizing::Definition> definition_;
};

// Decodes a token at a time, and never cuts a character. Its pieces add up to `decode`'s text.
class Detokenizer {
 public:
  // Some tokenizers put a space in front of a text, which is dropped again where the tokens
  // `start_text`. What a model generates after a prompt does not.
  Detokenizer(const Tokenizer& tokenizer, bool start_text);

  // The characters that this token completes.
  std::string push(int32_t id);
  // U+FFFD if a character was left unfinished.
  std::string finish();

 private:
  const tokenizing::Definition* definition_;
  bool at_start_;  // No token has had any text yet.
  std::string unfinished_;
};

}  // namespace rabbet
