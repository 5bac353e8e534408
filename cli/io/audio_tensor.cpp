#include "io/audio_tensor.h"

#include <sndfile.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "io/read.h"
#include "io/strings.h"
#include "io/tensor_numbers.h"

namespace rabbet::cli {
namespace {

struct Sound {
  std::vector<double> samples;  // The mean of the channels, from -1 to 1.
  int rate = 0;
};

// A file in memory, as libsndfile reads it.
struct SndfileStream {
  std::string_view content;
  sf_count_t at = 0;

  static SndfileStream& of(void* self) { return *static_cast<SndfileStream*>(self); }
  static sf_count_t length(void* self) { return std::ssize(of(self).content); }
  static sf_count_t tell(void* self) { return of(self).at; }
  static sf_count_t seek(sf_count_t offset, int whence, void* self) {
    const sf_count_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? tell(self) : length(self);
    return of(self).at = std::clamp<sf_count_t>(base + offset, 0, length(self));
  }
  static sf_count_t read(void* to, sf_count_t size, void* self) {
    const auto count =
        static_cast<sf_count_t>(of(self).content.copy(static_cast<char*>(to), size, tell(self)));
    of(self).at += count;
    return count;
  }
};

// The length of the whole, less 8, follows "RIFF".
void check_length(std::string_view content) {
  constexpr uint32_t kLeastPlaceholder =
      0x7fff0000;  // Programs that stream leave 0, or 2 GB and more.
  uint32_t length = 0;
  content.copy(reinterpret_cast<char*>(&length), sizeof length, 4);
  if (content.starts_with("RIFF") && length < kLeastPlaceholder && length > content.size()) {
    stop("the WAV file is cut off: it should have {} bytes, but has {}", length + 8,
         content.size());
  }
}

Sound decode_wav(std::string_view content) {
  check_length(content);
  SndfileStream stream{content};
  SF_VIRTUAL_IO io{SndfileStream::length, SndfileStream::seek, SndfileStream::read, nullptr,
                   SndfileStream::tell};
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, decltype(&sf_close)> file(
      sf_open_virtual(&io, SFM_READ, &info, &stream), sf_close);
  if (!file) stop("the WAV file cannot be read: {}", sf_strerror(nullptr));
  Sound sound{{}, info.samplerate};
  std::vector<double> frame(info.channels);
  while (sf_readf_double(file.get(), frame.data(), 1) == 1) {
    sound.samples.push_back(std::accumulate(frame.begin(), frame.end(), 0.0) / info.channels);
  }
  if (sound.samples.empty()) stop("the WAV file holds no samples");
  return sound;
}

// A sinc in a Hann window, cut off at the lower of the two Nyquist frequencies.
std::vector<double> resampled(const Sound& sound, int rate) {
  constexpr double kZeroCrossings = 16;
  const double step = static_cast<double>(sound.rate) / rate, stretch = std::max(step, 1.0);
  const double reach = kZeroCrossings * stretch;
  std::vector<double> result(std::ceil(sound.samples.size() / step));
  for (size_t i = 0; i < result.size(); ++i) {
    const int64_t last = std::min<int64_t>(std::ssize(sound.samples) - 1, i * step + reach);
    for (int64_t j = std::max(0.0, std::ceil(i * step - reach)); j <= last; ++j) {
      const double x = std::numbers::pi * (j - i * step) / stretch;
      const double window = (1 + std::cos(x / kZeroCrossings)) / 2;
      result[i] += sound.samples[j] * (x == 0 ? 1 : std::sin(x) / x) * window / stretch;
    }
  }
  return result;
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

bool is_wav(std::string_view content) {
  return content.size() >= 12 && content.substr(8, 4) == "WAVE";
}

Tensor audio_input(std::string_view content, const MediaTarget& to) {
  Shape shape = to.shape;
  const auto time = std::find_if(shape.rbegin(), shape.rend(), [](int64_t n) { return n != 1; });
  if (time == shape.rend() ||
      std::any_of(time + 1, shape.rend(), [](int64_t n) { return n > 1; })) {
    stop(
        "input '{}' is {}, but a WAV file gives one axis of samples; compute the model's features "
        "and pass them as .npy",
        to.info.name, shape_text(to.info));
  }
  Sound sound = decode_wav(content);
  const int rate = wanted_rate(to);
  const double stretched =
      sound.samples.size() * (rate ? static_cast<double>(rate) / sound.rate : 1);
  check_unpacked("the sound", std::max<double>(stretched, *time) * sizeof(double), content.size(),
                 to.unpacked_limit);
  if (rate && rate != sound.rate) sound.samples = resampled(sound, rate);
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
      stop("input '{}' is {}, but a WAV file gives floats or int16", to.info.name,
           name_of(to.info.dtype));
    }
    quantization = {{0x1p-15F}, {0}};
  }
  return from_numbers(sound.samples, to.info.dtype, shape, quantization);
}

}  // namespace rabbet::cli
