#include "formats/decoder/open.h"

#include "formats/decoder/config_settings.h"
#include "formats/decoder/gguf_settings.h"
#include "formats/decoder/peft.h"
#include "formats/decoder/rounded.h"
#include "formats/gguf/tensors.h"

namespace rabbet {
namespace {

std::shared_ptr<const Source> as_chosen(decoder::Decoder model, const SourceOptions& options) {
  if (!options.weights.empty()) decoder::round_matrices(model, options.weights);
  if (!options.adapter.empty()) decoder::read_adapter(model, options.adapter, options.copy_files);
  return decoder::main_signature_of(std::move(model));
}

}  // namespace

std::shared_ptr<const Source> open_gguf(const std::shared_ptr<const File>& file,
                                        const std::optional<std::string>& path,
                                        const SourceOptions& options) {
  const gguf::Header header = gguf::parse(file);
  gguf::expect_first_part(header.metadata);
  // An unknown architecture is the first thing to say, whatever the types of its tensors.
  decoder::architecture_of(header.metadata);
  decoder::Decoder model{.stored = gguf::read_tensors(file, header, path, options.copy_files)};
  TensorsByName left = model.stored.tensors;
  model.settings = decoder::read_settings(header.metadata, left);
  model.weights = decoder::gguf_weights(model.settings, std::move(left));
  model.stop_tokens = decoder::stop_tokens_of(header.metadata);
  return as_chosen(std::move(model), options);
}

std::shared_ptr<const Source> open_hugging_face_folder(const std::string& path,
                                                       const SourceOptions& options) {
  const decoder::ModelFolder folder{path};
  decoder::Decoder model{.settings = decoder::read_settings(folder.config("config.json")),
                         .stored = folder.safetensors(options.copy_files),
                         .folder = folder.absolute()};
  model.weights = decoder::hugging_face_weights(model.settings, model.stored.tensors);
  model.stop_tokens = folder.stop_tokens();
  return as_chosen(std::move(model), options);
}

}  // namespace rabbet
