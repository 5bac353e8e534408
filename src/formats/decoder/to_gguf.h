// A folder's decoder as GGUF holds it: the keys and tensors that llama.cpp's converter gives.
#pragma once

#include "formats/decoder/weights.h"
#include "formats/gguf/write.h"

namespace rabbet::decoder {

// Sets the keys for the settings, and gives the tensors, which are read only when they are wanted.
// Refuses a model that would then answer differently, here or in llama.cpp.
TensorsByName to_gguf(const Settings& settings, Weights weights, gguf::Keys& keys);

// Names those that the keys do not yet make stop tokens. Refuses more than there are keys for.
void add_stop_tokens(const Dims& tokens, int64_t vocabulary, gguf::Keys& keys);

}  // namespace rabbet::decoder
