// LoRA adapters in PEFT's form: a folder with adapter_config.json and adapter_model.safetensors.
// They fit the model as transformers has it, whichever file the decoder is from.
#pragma once

#include "formats/decoder/decoder.h"

namespace rabbet::decoder {

// Gives the decoder's matrices their adapters. Refuses all that is no plain LoRA on those.
void read_adapter(Decoder& decoder, const std::string& path, bool copy_files);
// Makes the folder, from the adapters that the decoder has.
void write_adapter(Decoder& decoder, const std::string& path);

}  // namespace rabbet::decoder
