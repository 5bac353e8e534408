// A decoder as its files give it, and as a Source.
#pragma once

#include "formats/decoder/model_folder.h"
#include "formats/decoder/weights.h"

namespace rabbet::decoder {

// What the signatures of one model share.
struct Decoder {
  Settings settings;
  Weights weights;
  Dims stop_tokens;
  NamedTensors stored;                // With those that the decoder does not read.
  std::optional<ModelFolder> folder;  // Empty for GGUF.
};

std::shared_ptr<const Source> main_signature_of(Decoder decoder);

}  // namespace rabbet::decoder
