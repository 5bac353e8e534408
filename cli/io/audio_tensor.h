// Fits sound files to a model's inputs.
#pragma once

#include "io/media_target.h"

namespace rabbet::cli {

// WAV, FLAC or MP3.
bool is_sound(std::string_view content);
Tensor audio_input(std::string_view content, const MediaTarget& to);

}  // namespace rabbet::cli
