// MP3, through libmpg123. libsndfile uses that too, but stops at a guessed length and hides damage.
#include <mpg123.h>

#include <array>

#include "io/decoders/bytes.h"
#include "io/decoders/decoders.h"

namespace rabbet::cli {
namespace {

using Mp3Handle = std::unique_ptr<mpg123_handle, decltype(&mpg123_delete)>;

// It looks for the first frame, but ends at a gap between frames.
Mp3Handle open_mp3(std::string_view content) {
  Mp3Handle owner(mpg123_new(nullptr, nullptr), mpg123_delete);
  mpg123_handle* mp3 = owner.get();
  if (!mp3) throw std::bad_alloc();
  mpg123_param(mp3, MPG123_ADD_FLAGS, MPG123_QUIET | MPG123_NO_RESYNC | MPG123_SKIP_ID3V2, 0);
  mpg123_format_none(mp3);
  mpg123_format2(mp3, 0, MPG123_MONO | MPG123_STEREO, MPG123_ENC_FLOAT_32);
  mpg123_open_feed(mp3);
  mpg123_feed(mp3, reinterpret_cast<const uint8_t*>(content.data()), content.size());
  return owner;
}

bool holds_mp3_frames(std::string_view bytes) {
  constexpr int kFramesInARow = 4;  // A picture in a tag may look like one or two.
  const Mp3Handle mp3 = open_mp3(bytes);
  for (int i = 0; i < kFramesInARow; ++i) {
    const int status = mpg123_framebyframe_next(mp3.get());
    if (status != MPG123_OK && status != MPG123_NEW_FORMAT) return false;
  }
  return true;
}

bool is_padding_or_tag(std::string_view bytes) {
  bytes = without_leading_zeros(bytes);
  return bytes.empty() ||
         std::ranges::any_of(std::array{"TAG", "ID3", "APETAGEX", "LYRICSBEGIN"},
                             [&](const char* tag) { return bytes.starts_with(tag); });
}

}  // namespace

void decode_mp3(std::string_view content, SoundSink& sink) {
  const Mp3Handle owner = open_mp3(content);
  mpg123_handle* mp3 = owner.get();
  long rate = 0;
  int channels = 0;
  if (mpg123_getformat(mp3, &rate, &channels, nullptr) != MPG123_OK)
    stop("found no whole MP3 frame: the file is damaged, cut off or of another format");
  // Of a stream that is fed, this is what the encoder's header states, and never a guess.
  const int64_t stated = std::max<int64_t>(0, mpg123_length(mp3));
  sink.start(rate, channels, stated);

  const int frame_samples = mpg123_spf(mp3);
  size_t end = 0, bytes = 0;
  uint8_t* decoded = nullptr;
  int status = MPG123_OK;
  while ((status = mpg123_decode_frame(mp3, nullptr, &decoded, &bytes)) == MPG123_OK) {
    const std::span samples(reinterpret_cast<const float*>(decoded), bytes / sizeof(float));
    sink.add(std::vector<double>(samples.begin(), samples.end()));
    mpg123_frameinfo frame{};
    mpg123_info(mp3, &frame);
    end = mpg123_framepos(mp3) + frame.framesize;
  }
  if (status == MPG123_NEW_FORMAT)
    stop("the MP3 file changes its rate or its channels after {} samples", sink.frames());
  // Some encoders count the frame that holds their header, and no sound.
  if (sink.frames() + frame_samples < stated) {
    stop("the MP3 file is damaged or cut off: it should have {} samples, but has {}", stated,
         sink.frames());
  }
  const std::string_view rest = content.substr(std::min(end, content.size()));
  if (holds_mp3_frames(without_leading_zeros(rest)))
    stop("the MP3 file is damaged or badly joined: it has a gap after {} samples", sink.frames());
  if (sink.frames() != stated && !is_padding_or_tag(rest))
    stop("the MP3 file is damaged or cut off: its last {} bytes are no whole frame", rest.size());
}

}  // namespace rabbet::cli
