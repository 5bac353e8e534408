// JPEG, through libjpeg-turbo.
#include <cstdio>  // jpeglib.h needs it first.
//
#include <jerror.h>
#include <jpeglib.h>

#include "io/decoders/bytes.h"
#include "io/decoders/decoders.h"

namespace rabbet::cli {
namespace {

// libjpeg asks that this not return. All that it holds is freed by jpeg_destroy_decompress.
[[noreturn]] void stop_at_jpeg_error(j_common_ptr jpeg) {
  if (jpeg->err->msg_code == JWRN_JPEG_EOF)
    stop_at_cut_image(*static_cast<std::string_view*>(jpeg->client_data));
  char reason[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, reason);
  stop_at_bad_image(reason);
}

// Cameras leave a few stray bytes or some zeros after a scan. More mean that decoding went astray.
bool skipped_only_padding(const jpeg_decompress_struct& jpeg) {
  constexpr int kMostStrayBytes = 8;
  const JOCTET* end = jpeg.src->next_input_byte;
  return jpeg.input_scan_number == 0 || jpeg.err->msg_parm.i[0] <= kMostStrayBytes ||
         std::count(end - kMostStrayBytes, end, 0) == kMostStrayBytes;
}

// After most warnings, libjpeg would go on and make up pixels.
void judge_jpeg_message(j_common_ptr jpeg, int level) {
  const int code = jpeg->err->msg_code;
  const bool harmless = level >= 0 || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                        code == JWRN_NOT_SEQUENTIAL ||
                        (code == JWRN_EXTRANEOUS_DATA &&
                         skipped_only_padding(*reinterpret_cast<j_decompress_ptr>(jpeg)));
  if (!harmless) stop_at_jpeg_error(jpeg);
}

int jpeg_orientation(const jpeg_decompress_struct& jpeg) {
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker; marker = marker->next) {
    const std::string_view body(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (body.starts_with("Exif")) return exif_orientation(body);
  }
  return 1;
}

// The inks are stored inverted, as Photoshop writes them.
void inks_to_rgba(std::vector<uint8_t>& row) {
  for (size_t at = 0; at < row.size(); at += 4) {
    for (size_t c = 0; c < 3; ++c) row[at + c] = (row[at + c] * row[at + 3] + 127) / 255;
    row[at + 3] = 255;
  }
}

}  // namespace

void decode_jpeg(std::string_view content, ImageSink& sink) {
  jpeg_error_mgr errors;
  jpeg_decompress_struct jpeg{.err = jpeg_std_error(&errors), .client_data = &content};
  errors.error_exit = stop_at_jpeg_error;
  errors.emit_message = judge_jpeg_message;
  jpeg_create_decompress(&jpeg);
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> owner(
      &jpeg, jpeg_destroy_decompress);
  jpeg_mem_src(&jpeg, reinterpret_cast<const uint8_t*>(content.data()), content.size());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, UINT16_MAX);
  jpeg_read_header(&jpeg, TRUE);
  sink.start({jpeg.image_height, jpeg.image_width}, jpeg_orientation(jpeg));

  // libjpeg could shrink as it decodes, but with another filter, and so to other values.
  const bool inks = jpeg.out_color_space == JCS_CMYK;
  if (!inks) jpeg.out_color_space = JCS_EXT_RGBA;
  jpeg_start_decompress(&jpeg);
  std::vector<uint8_t> row(4 * jpeg.output_width);
  for (uint8_t* samples = row.data(); jpeg.output_scanline < jpeg.output_height;) {
    jpeg_read_scanlines(&jpeg, &samples, 1);
    if (inks) inks_to_rgba(row);
    sink.add_row(samples);
  }
  jpeg_finish_decompress(&jpeg);
}

}  // namespace rabbet::cli
