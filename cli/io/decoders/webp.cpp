// WebP, through libwebp. An animation gives its first frame.
#include <webp/decode.h>
#include <webp/demux.h>

#include "io/decoders/bytes.h"
#include "io/decoders/decoders.h"

namespace rabbet::cli {

void decode_webp(std::string_view content, ImageSink& sink) {
  // The length of the whole, less 8, follows "RIFF".
  if (number_at(content, 4, 4, false) + 8 > content.size()) stop_at_cut_image(content);
  const WebPData data{reinterpret_cast<const uint8_t*>(content.data()), content.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> file(WebPDemux(&data),
                                                                      WebPDemuxDelete);
  WebPIterator frame;
  if (!file || !WebPDemuxGetFrame(file.get(), 1, &frame)) stop_at_bad_image("bad WebP header");
  std::string_view exif;
  if (WebPChunkIterator found; WebPDemuxGetChunk(file.get(), "EXIF", 1, &found))
    exif = {reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size};
  const int64_t height = WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT),
                width = WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH);
  sink.start({height, width}, exif_orientation(exif));

  // A frame may cover only part of the canvas, whose rest is transparent.
  std::vector<uint8_t> canvas(height * width * 4);
  const size_t corner = (frame.y_offset * width + frame.x_offset) * 4;
  if (!WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size, &canvas.at(corner),
                          canvas.size() - corner, width * 4)) {
    stop_at_bad_image("bad WebP data");
  }
  for (int64_t y = 0; y < height; ++y) sink.add_row(&canvas[y * width * 4]);
}

}  // namespace rabbet::cli
