#include "formats/decoder/model_folder.h"

#include <filesystem>

#include "base/allowance.h"
#include "base/error.h"
#include "base/file.h"
#include "base/new_file.h"
#include "formats/folder.h"
#include "formats/safetensors/tensors.h"

namespace rabbet::decoder {
namespace {

// What transformers and sentence-transformers save beside the weights. A folder may hold much else
// that is no part of the model, and that its owner would not pass on.
// clang-format off
constexpr const char* kSettingsFiles[] = {
    "config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json",
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "tokenizer.model", "sentencepiece.bpe.model", "vocab.json", "vocab.txt", "merges.txt",
    "chat_template.jinja", "chat_template.json",
    "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"};
// clang-format on

}  // namespace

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

ModelFolder ModelFolder::absolute() const {
  std::error_code error;
  const std::filesystem::path whole = std::filesystem::absolute(path, error);
  return {error ? path : whole.string()};
}

void ModelFolder::write_copy(const TensorsByName& tensors, const std::string& target) const {
  if (!has("config.json")) fail(Error::Kind::file, "'{}' no longer has its config.json", path);
  make_folder(target);
  const auto copy = [&](const std::string& name) {
    if (!has(name)) return;
    const auto file = File::open(path_of(name));
    const File::Range bytes = file->fetch(file->bytes());
    const std::filesystem::path to = target + "/" + name;
    make_folder(to.parent_path());
    write_file(to, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  };
  for (const char* name : kSettingsFiles) copy(name);
  if (has("modules.json")) {
    const auto file = File::open(path_of("modules.json"));
    const Document modules = parse_json(file->fetch(file->bytes()));
    for (const Document& module : modules.items) {
      const Document* folder = module.find("path");
      if (folder == nullptr || folder->string().empty()) continue;
      for (const char* name : {"/config.json", "/model.safetensors"}) copy(folder->text + name);
    }
  }
  std::map<std::string, Constant> constants;
  for (const auto& [name, tensor] : tensors) constants[name] = tensor.data;
  safetensors::write_tensors(target + "/model.safetensors", constants, {{"format", "pt"}});
}

void make_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail(Error::Kind::file, "cannot make a folder: {}", error.message());
}

void write_file(const std::string& path, std::string_view content) {
  NewFile file(path);
  file.write(content);
  file.close();
}

}  // namespace rabbet::decoder
