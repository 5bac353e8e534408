#include "io/sound_sink.h"

#include <soxr.h>

#include <array>
#include <cmath>
#include <numeric>

#include "io/messages.h"
#include "io/read.h"

namespace rabbet::cli {

SoundSink::SoundSink(int rate, size_t file_bytes, int64_t unpacked_limit)
    : file_bytes_(file_bytes),
      unpacked_limit_(unpacked_limit),
      resampler_(nullptr, soxr_delete),
      sound_{.rate = rate} {}

void SoundSink::start(int rate, int channels, int64_t frames) {
  constexpr double kMostFactor = 1 << 14;  // The filter's length, and so its time, grows with it.
  file_rate_ = rate;
  channels_ = channels;
  if (!sound_.rate) sound_.rate = rate;
  sound_.samples.reserve(checked_length(frames));
  if (sound_.rate == rate) return;
  if (std::max(rate, sound_.rate) > kMostFactor * std::min(rate, sound_.rate))
    stop("cannot resample from {} Hz to {} Hz: the rates are too far apart", rate, sound_.rate);
  const soxr_io_spec_t doubles = soxr_io_spec(SOXR_FLOAT64_I, SOXR_FLOAT64_I);
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  soxr_error_t error = nullptr;
  resampler_.reset(soxr_create(rate, sound_.rate, 1, &error, &doubles, &quality, nullptr));
  if (error) stop("cannot resample from {} Hz to {} Hz: {}", rate, sound_.rate, error);
}

void SoundSink::add(std::span<const double> samples) {
  std::vector<double> mono(samples.size() / channels_);
  frames_ += std::ssize(mono);
  checked_length(frames_);
  for (size_t i = 0; i < mono.size(); ++i) {
    const std::span frame = samples.subspan(i * channels_, channels_);
    mono[i] = std::accumulate(frame.begin(), frame.end(), 0.0) / channels_;
  }
  if (!resampler_) {
    sound_.samples.insert(sound_.samples.end(), mono.begin(), mono.end());
  } else if (!mono.empty()) {
    resample(mono);
  }
}

Sound SoundSink::finish() {
  if (frames_ == 0) stop("the file holds no samples");
  if (resampler_) {
    // libsoxr rounds the length to the nearest. Silence after the end lets it be rounded up.
    resample(std::vector<double>(file_rate_ / sound_.rate + 1));
    resample({});
  }
  return std::move(sound_);
}

size_t SoundSink::checked_length(int64_t frames) const {
  const double length = std::ceil(static_cast<double>(frames) * sound_.rate / file_rate_);
  check_unpacked("the sound", length * sizeof(double), file_bytes_, unpacked_limit_);
  return length;
}

// No samples mean the end, and bring out those that the filter still holds.
void SoundSink::resample(std::span<const double> mono) {
  std::array<double, 4096> block;
  for (size_t made = block.size(); made == block.size() || !mono.empty();) {
    size_t used = 0;
    if (const soxr_error_t error = soxr_process(resampler_.get(), mono.data(), mono.size(), &used,
                                                block.data(), block.size(), &made)) {
      stop("cannot resample the sound: {}", error);
    }
    mono = mono.subspan(used);
    // What the closing silence adds would outgrow the room that was reserved.
    const size_t kept = std::min(made, checked_length(frames_) - sound_.samples.size());
    sound_.samples.insert(sound_.samples.end(), block.begin(), block.begin() + kept);
  }
}

}  // namespace rabbet::cli
