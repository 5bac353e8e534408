// Tokenizers. An input is a text, and then either a GGUF file or a tokenizer.json and its
// tokenizer_config.json. Any tokens must decode, and to UTF-8.
#include <numeric>

#include "language/tokenizer/definition.h"
#include "language/tokenizer/tokenizer.h"
#include "models.h"
#include "sections.h"
#include "text/utf8.h"

namespace rabbet::fuzz {
namespace {

std::shared_ptr<const File> file_of(std::string_view bytes) {
  return File::copy_of(std::as_bytes(std::span(bytes)));
}

std::optional<tokenizing::Definition> definition_in(std::string_view files) {
  if (files.starts_with("GGUF")) return tokenizing::read_gguf(file_of(files));
  const auto json = file_of(take_section(files));
  return tokenizing::read_json(*json, files.empty() ? nullptr : file_of(files).get());
}

void check_tokens(const Tokenizer& tokenizer, std::span<const int32_t> ids) {
  for (const int32_t id : ids) {
    if (id < 0 || id >= tokenizer.size()) std::abort();
  }
  if (find_invalid_utf8(tokenizer.decode(ids)) != std::string_view::npos) std::abort();
}

void tokenize(std::string_view input) {
  const std::string text = take_section(input);
  auto definition = definition_in(input);
  if (!definition) return;
  const Tokenizer tokenizer(std::move(*definition));
  std::vector<int32_t> every(std::min(tokenizer.size(), 1000));
  std::iota(every.begin(), every.end(), 0);
  check_tokens(tokenizer, every);
  check_tokens(tokenizer, tokenizer.prompt_prefix());
  check_tokens(tokenizer, tokenizer.end_tokens());
  for (const bool special : {false, true}) check_tokens(tokenizer, tokenizer.encode(text, special));
}

void mutate_tokenizer(std::string& input, Dice& dice) {
  std::string_view rest = input;
  std::string text = take_section(rest), files(rest);
  if (dice.one_in(4)) {
    mutate_bytes(text);
    std::erase(text, '\0');
  } else if (files.starts_with("GGUF")) {
    mutate_gguf(files, dice);
  } else {
    std::string json = take_section(rest), settings(rest);
    mutate_json(settings.empty() || !dice.one_in(5) ? json : settings, dice);
    files = json + '\0' + settings;
  }
  input = text + '\0' + files;
}

}  // namespace
}  // namespace rabbet::fuzz

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    rabbet::fuzz::tokenize({data, size});
  } catch (const rabbet::Error&) {  // NOLINT(bugprone-empty-catch): a clear error is a good end.
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  return rabbet::fuzz::mutate(data, size, most, seed, rabbet::fuzz::mutate_tokenizer);
}
