#include "formats/decoder/model_folder.h"

#include <filesystem>

#include "base/file.h"
#include "formats/folder.h"

namespace rabbet::decoder {

bool ModelFolder::has(const std::string& name) const {
  // A broken link counts, so that opening it says what is wrong.
  std::error_code ignored;
  return exists(symlink_status(std::filesystem::path(path) / name, ignored));
}

std::string ModelFolder::path_of(const std::string& name) const {
  return file_under(path, std::filesystem::path(path) / name, name, "the file");
}

Config ModelFolder::config(const std::string& name) const {
  if (!has(name)) return {};
  return {*File::open(path_of(name)), name};
}

Dims ModelFolder::stop_tokens() const {
  const Config model = config("config.json");
  Dims tokens;
  for (const Config& place : {model, model.object("text_config"), config("generation_config.json"),
                              config("genai_config.json").object("model")}) {
    const Dims more = place.integers("eos_token_id");
    tokens.insert(tokens.end(), more.begin(), more.end());
  }
  return tokens;
}

}  // namespace rabbet::decoder
