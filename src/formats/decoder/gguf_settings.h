// A decoder's settings from the keys of a GGUF file, as llama.cpp's converter writes them.
#pragma once

#include "formats/decoder/settings.h"
#include "formats/gguf/parse.h"
#include "formats/named_tensors.h"

namespace rabbet::decoder {

const Architecture& architecture_of(const gguf::Metadata& metadata);

// Rotary factors are tensors, which this takes out of `stored`.
Settings read_settings(const gguf::Metadata& metadata, TensorsByName& stored);

Dims stop_tokens_of(const gguf::Metadata& metadata);

}  // namespace rabbet::decoder
