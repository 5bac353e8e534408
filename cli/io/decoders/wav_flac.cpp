// WAV and FLAC, through libsndfile.
#include <sndfile.h>

#include "io/decoders/bytes.h"
#include "io/decoders/decoders.h"

namespace rabbet::cli {
namespace {

// Gives the number of frames that the file states, or 0.
int64_t decode_with_sndfile(std::string_view content, std::string_view kind, SoundSink& sink) {
  constexpr int kBlockFrames = 4096;
  MemoryFile memory{content};
  SF_VIRTUAL_IO io{
      [](void* self) { return MemoryFile::of(self).size(); },
      [](sf_count_t by, int whence, void* self) { return MemoryFile::of(self).seek(by, whence); },
      [](void* to, sf_count_t size, void* self) { return MemoryFile::of(self).read(to, size); },
      nullptr, [](void* self) { return MemoryFile::of(self).at; }};
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, decltype(&sf_close)> file(
      sf_open_virtual(&io, SFM_READ, &info, &memory), sf_close);
  if (!file) stop("the {} file cannot be read: {}", kind, sf_strerror(nullptr));
  const int64_t stated = info.frames == SF_COUNT_MAX ? 0 : info.frames;
  sink.start(info.samplerate, info.channels, stated);
  std::vector<double> block(kBlockFrames * info.channels);
  // Reading on past the last frame would take a closing tag for damage.
  while (const int64_t wanted = std::min<int64_t>(kBlockFrames, info.frames - sink.frames())) {
    const sf_count_t count = sf_readf_double(file.get(), block.data(), wanted);
    if (sf_error(file.get())) {
      stop("the {} file is damaged or cut off after {} samples ({})", kind, sink.frames(),
           sf_strerror(file.get()));
    }
    if (count <= 0) break;
    sink.add(std::span(block).first(count * info.channels));
  }
  return stated;
}

}  // namespace

void decode_wav(std::string_view content, SoundSink& sink) {
  // The length of the whole, less 8, follows "RIFF" or the big-endian "RIFX". Programs that stream
  // leave 0, or 2 GB and more. RF64 has it in its first chunk.
  constexpr size_t kLeastPlaceholder = 0x7fff0000, kLongLengthAt = 20;
  const bool is_long = content.starts_with("RF64");
  const size_t length = is_long ? number_at(content, kLongLengthAt, 8, false)
                                : number_at(content, 4, 4, content.starts_with("RIFX"));
  const bool is_stated = is_long ? length != SIZE_MAX : length < kLeastPlaceholder;
  if (is_stated && length > content.size()) {
    stop("the WAV file is cut off: it should have {} bytes, but has {}", length + 8,
         content.size());
  }
  decode_with_sndfile(content, "WAV", sink);
}

void decode_flac(std::string_view content, SoundSink& sink) {
  // A stream's signature, and the header of its first block. The decoder ends with the first
  // stream.
  using namespace std::string_view_literals;
  if (content.find("fLaC\0\0\0\x22"sv, 1) != content.npos)
    stop("the file holds several FLAC streams; join their sound, not their bytes");
  const int64_t stated = decode_with_sndfile(content, "FLAC", sink);
  if (sink.frames() < stated)
    stop("the FLAC file is cut off: it should have {} samples, but has {}", stated, sink.frames());
}

}  // namespace rabbet::cli
