#include "tune/language/float_model.h"

#include <filesystem>

#include "base/error.h"
#include "formats/decoder/config_settings.h"
#include "formats/decoder/gguf_settings.h"
#include "formats/decoder/model_folder.h"
#include "formats/decoder/to_gguf.h"
#include "formats/gguf/tensors.h"

namespace rabbet::tune {
namespace {

void read_gguf_file(const std::string& path, FloatModel& model) {
  const auto file = File::open(path);
  const gguf::Header header = gguf::parse(file);
  model.keys = gguf::Keys(*file, header.metadata);
  model.tensors = gguf::read_tensors(file, header, path, /*copy_files=*/false).tensors;
  for (const auto& [name, tensor] : model.tensors) {
    if (tensor.format == nullptr) continue;
    fail(Error::Kind::argument, "'{}' is quantized already: its tensor '{}' is {}", path, name,
         tensor.format->name);
  }
  model.tokenizer = Tokenizer::open(path);
}

void read_folder(const std::string& path, FloatModel& model) {
  const decoder::ModelFolder folder{path};
  const decoder::Settings settings = decoder::read_settings(folder.config("config.json"));
  const NamedTensors stored = folder.safetensors(/*copy_files=*/false);
  model.tensors = decoder::to_gguf(
      settings, decoder::hugging_face_weights(settings, stored.tensors), model.keys);
  model.tokenizer = Tokenizer::open(path);
  if (model.tokenizer) {
    model.tokenizer->write(static_cast<int32_t>(settings.vocabulary), model.keys);
  } else if (folder.has("tokenizer.model") || folder.has("vocab.json")) {
    refuse("'{}' has no tokenizer.json, and its tokenizer's other files are not read", path);
  } else {
    model.keys.set_string("tokenizer.ggml.model", "none");
  }
  decoder::add_stop_tokens(folder.stop_tokens(), settings.vocabulary, model.keys);
}

}  // namespace

FloatModel read_float_model(const std::string& path) {
  FloatModel model;
  std::error_code ignored;
  std::filesystem::is_directory(path, ignored) ? read_folder(path, model)
                                               : read_gguf_file(path, model);
  TensorsByName modules = model.tensors;
  model.settings = decoder::read_settings(gguf::parse(model.keys.as_file()).metadata, modules);
  model.weights = decoder::gguf_weights(model.settings, std::move(modules));
  return model;
}

}  // namespace rabbet::tune
