#include "formats/decoder/model_folder.h"

#include <filesystem>

#include "base/allowance.h"
#include "base/error.h"
#include "base/file.h"
#include "formats/folder.h"
#include "formats/safetensors/tensors.h"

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

NamedTensors ModelFolder::safetensors(bool copy_files) const {
  const std::string whole = "model.safetensors", index = whole + ".index.json";
  const std::string& name = has(whole) ? whole : index;
  if (!has(name)) {
    fail(Error::Kind::file, "the folder has neither {} nor {}; weights in other files are not read",
         whole, index);
  }
  try {
    if (name == index) return safetensors::read_shards(path, index, copy_files);
    const auto file = File::open(path_of(whole), copy_files);
    credit_file(file->bytes().size());
    return safetensors::read_tensors(file);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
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
