#pragma once

#include "formats/decoder/weights.h"
#include "formats/gguf/write.h"
#include "language/tokenizer/tokenizer.h"

namespace rabbet::tune {

// A language model as a GGUF file of floats holds it. The weights stay in the source's files.
struct FloatModel {
  gguf::Keys keys;
  TensorsByName tensors;
  decoder::Settings settings;
  decoder::Weights weights;
  std::shared_ptr<const Tokenizer> tokenizer;  // Null if it has none.
};

// From a GGUF file or a Hugging Face folder. Fails if it is quantized already.
FloatModel read_float_model(const std::string& path);

}  // namespace rabbet::tune
