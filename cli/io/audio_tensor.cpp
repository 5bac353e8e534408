#include "io/audio_tensor.h"

#include <algorithm>

#include "io/decoders/bytes.h"
#include "io/decoders/decoders.h"
#include "io/read.h"
#include "io/strings.h"
#include "io/tensor_numbers.h"

namespace rabbet::cli {
namespace {

// ID3 tags may come first. Each has a header of 10 bytes, with a version, which ends in the length
// of the rest, with 7 bits to a byte.
std::string_view without_id3_tags(std::string_view content) {
  constexpr size_t kHeaderBytes = 10, kLastVersion = 4;
  while (content.starts_with("ID3") && number_at(content, 3, 1) <= kLastVersion) {
    size_t length = 0;
    for (size_t at = 6; at < kHeaderBytes; ++at) length = length << 7 | number_at(content, at, 1);
    content.remove_prefix(std::min(kHeaderBytes + length, content.size()));
  }
  return content;
}

using SoundDecoder = void (*)(std::string_view content, SoundSink& sink);

SoundDecoder sound_decoder(std::string_view content) {
  constexpr size_t kSyncAndLayerBits = 0xffe6, kLayer3 = 0xffe2;
  const std::string_view body = without_id3_tags(content);
  if (body.size() >= 12 && body.substr(8, 4) == "WAVE") return decode_wav;
  if (body.starts_with("fLaC")) return decode_flac;
  const bool tagged = body.size() < content.size();
  const size_t header = number_at(without_leading_zeros(body), 0, 2);
  if (tagged || (header & kSyncAndLayerBits) == kLayer3) return decode_mp3;
  return nullptr;
}

int wanted_rate(const MediaTarget& to) {
  constexpr double kMostHertz = 1e6;  // Far above any rate of sound.
  const auto stated = to.metadata.find("sample_rate");
  if (to.preparation.sample_rate || stated == to.metadata.end()) return to.preparation.sample_rate;
  const auto rate = parse_numbers(stated->second);
  if (rate && rate->size() == 1 && rate->front() >= 1 && rate->front() <= kMostHertz)
    return rate->front();
  stop("expected a rate in the model's metadata 'sample_rate', found '{}': give --sample-rate",
       stated->second);
}

}  // namespace

bool is_sound(std::string_view content) { return sound_decoder(content) != nullptr; }

Tensor audio_input(std::string_view content, const MediaTarget& to) {
  Shape shape = to.shape;
  const auto time = std::find_if(shape.rbegin(), shape.rend(), [](int64_t n) { return n != 1; });
  if (time == shape.rend() ||
      std::any_of(time + 1, shape.rend(), [](int64_t n) { return n > 1; })) {
    stop(
        "input '{}' is {}, but a sound gives one axis of samples; compute the model's features "
        "and pass them as .npy",
        to.info.name, shape_text(to.info));
  }
  const int rate = wanted_rate(to);
  check_unpacked("the sound", static_cast<double>(*time) * sizeof(double), content.size(),
                 to.unpacked_limit);
  SoundSink sink(rate, content.size(), to.unpacked_limit);
  sound_decoder(content)(without_id3_tags(content), sink);
  Sound sound = sink.finish();
  std::string note =
      rate ? fmt::format("'{}': mono at {} Hz", to.info.name, rate)
           : fmt::format("'{}': mono at the file's {} Hz, assumed (see --sample-rate)",
                         to.info.name, sound.rate);
  if (*time < 0) *time = std::ssize(sound.samples);
  if (*time != std::ssize(sound.samples)) {
    note += fmt::format(
        ", {} {} samples",
        *time < std::ssize(sound.samples) ? "cut to the first" : "padded with silence to", *time);
  }
  to.notes.add(note);
  sound.samples.resize(*time);
  std::replace(shape.begin(), shape.end(), int64_t{-1}, int64_t{1});

  Quantization quantization = to.info.quantization;
  if (quantization.scales.empty() && !is_readable_float(to.info.dtype)) {
    if (to.info.dtype != DType::i16) {
      stop("input '{}' is {}, but a sound gives floats or int16", to.info.name,
           name_of(to.info.dtype));
    }
    quantization = {{0x1p-15F}, {0}};
  }
  return from_numbers(sound.samples, to.info.dtype, shape, quantization);
}

}  // namespace rabbet::cli
