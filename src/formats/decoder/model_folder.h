// A language model's folder, as Hugging Face's libraries and the ONNX exporters write it.
#pragma once

#include "formats/decoder/config.h"
#include "formats/named_tensors.h"

namespace rabbet::decoder {

struct ModelFolder {
  bool has(const std::string& name) const;
  // The path of a file whose name is a convention. As with any model, it may link anywhere.
  std::string path_of(const std::string& name) const;
  // Empty if there is no such file.
  Config config(const std::string& name) const;
  // The tensors of model.safetensors, or of its shards.
  NamedTensors safetensors(bool copy_files) const;
  // The "eos_token_id" of config.json, generation_config.json and genai_config.json.
  Dims stop_tokens() const;
  // The same folder, wherever the process goes later.
  ModelFolder absolute() const;
  // Makes a folder with these tensors, and with this one's settings and tokenizer.
  void write_copy(const TensorsByName& tensors, const std::string& target) const;

  std::string path;
};

void make_folder(const std::string& path);
void write_file(const std::string& path, std::string_view content);

}  // namespace rabbet::decoder
