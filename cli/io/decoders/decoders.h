// Each decoder gives a whole file to its sink, or fails and says why.
#pragma once

#include <string_view>

#include "io/image_sink.h"
#include "io/sound_sink.h"

namespace rabbet::cli {

void decode_png(std::string_view content, ImageSink& sink);
void decode_bmp(std::string_view content, ImageSink& sink);
void decode_jpeg(std::string_view content, ImageSink& sink);
void decode_tiff(std::string_view content, ImageSink& sink);
void decode_webp(std::string_view content, ImageSink& sink);

void decode_wav(std::string_view content, SoundSink& sink);
void decode_flac(std::string_view content, SoundSink& sink);
void decode_mp3(std::string_view content, SoundSink& sink);

// How a block of EXIF data says that its picture is stored: 1 (upright) to 8.
int exif_orientation(std::string_view exif);

}  // namespace rabbet::cli
