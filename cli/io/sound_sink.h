// Mixes and resamples a sound block by block, so that only the result is held.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

struct soxr;

namespace rabbet::cli {

struct Sound {
  std::vector<double> samples;  // The mean of the channels, from -1 to 1.
  int rate = 0;
};

class SoundSink {
 public:
  // A rate of 0 keeps the file's.
  SoundSink(int rate, size_t file_bytes, int64_t unpacked_limit);

  // Takes what the file says of itself, with 0 frames if it does not tell.
  void start(int rate, int channels, int64_t frames);
  // Takes the next frames, whose channels are interleaved.
  void add(std::span<const double> samples);
  int64_t frames() const { return frames_; }
  Sound finish();

 private:
  // The resampled length of that many frames. Fails if it is past the limit.
  size_t checked_length(int64_t frames) const;
  void resample(std::span<const double> mono);

  size_t file_bytes_;
  int64_t unpacked_limit_, frames_ = 0;
  int file_rate_ = 0, channels_ = 0;
  std::unique_ptr<soxr, void (*)(soxr*)> resampler_;
  Sound sound_;
};

}  // namespace rabbet::cli
