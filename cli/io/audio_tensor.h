// Fits WAV files to a model's inputs.
#pragma once

#include "io/media_target.h"

namespace rabbet::cli {

bool is_wav(std::string_view content);
Tensor audio_input(std::string_view content, const MediaTarget& to);

}  // namespace rabbet::cli
