// TIFF, through libtiff. A file of several pages gives its first.
#include <tiffio.h>

#include "io/decoders/bytes.h"
#include "io/decoders/decoders.h"

// With these in place of its own, a static libtiff needs neither libjbig, whose licence is the GPL,
// nor the large libLerc.
#ifdef RABBET_STATIC_TIFF
extern "C" int TIFFInitJBIG(TIFF*, int) { return 1; }
extern "C" int TIFFInitLERC(TIFF*, int) { return 1; }
#endif

namespace rabbet::cli {
namespace {

struct TiffFile : MemoryFile {
  std::string error;  // The first.
  bool has_undeclared_samples = false;
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff{nullptr, TIFFClose};

  explicit TiffFile(std::string_view bytes);
  static TiffFile& of(void* self) { return *static_cast<TiffFile*>(self); }

  void check(bool done) const {
    if (overran) stop_at_cut_image(content);
    if (!done || !error.empty()) stop_at_bad_image(error.empty() ? "bad TIFF data" : error);
  }
  template <class Value>
  Value field(uint32_t tag) const {
    Value value = 0;
    TIFFGetFieldDefaulted(tiff.get(), tag, &value);
    return value;
  }
};

void note_tiff_error(void* self, const char*, const char* format, va_list values) {
  char text[256];
  std::vsnprintf(text, sizeof text, format, values);
  if (self && TiffFile::of(self).error.empty()) TiffFile::of(self).error = text;
}

void note_tiff_warning(void* self, const char* module, const char* format, va_list values) {
  // Only this tells samples that no tag declares from those that are declared as padding.
  if (self && std::string_view(format).starts_with("Sum of Photometric"))
    TiffFile::of(self).has_undeclared_samples = true;
  // These decoders only warn of damage, and make up pixels.
  const std::string_view name = module ? module : "";
  if (name == "JPEGLib" || name == "PackBitsDecode" || name.starts_with("Fax"))
    note_tiff_error(self, module, format, values);
}

TiffFile::TiffFile(std::string_view bytes) : MemoryFile{bytes} {
  TIFFSetErrorHandler(nullptr);
  TIFFSetWarningHandler(nullptr);
  TIFFSetErrorHandlerExt(note_tiff_error);
  TIFFSetWarningHandlerExt(note_tiff_warning);
  const auto read = [](void* self, void* to, tmsize_t size) -> tmsize_t {
    const tmsize_t count = of(self).read(to, size);
    of(self).overran |= count < size;
    return count;
  };
  const auto seek = [](void* self, toff_t offset, int whence) -> toff_t {
    of(self).overran |= offset > of(self).content.size();
    return of(self).seek(offset, whence);
  };
  const auto map = [](void* self, void** start, toff_t* size) {
    *start = const_cast<char*>(of(self).content.data());
    *size = of(self).size();
    return 1;
  };
  // Unmapped ("m"), the reads show whether tags are cut off. Mapped, the pixels need no copy, and
  // libtiff 4.5 takes small uncompressed tiles.
  for (const char* mode : {"rm", "r"}) {
    at = 0;
    tiff.reset(TIFFClientOpen(
        "TIFF", mode, this, read, [](void*, void*, tmsize_t) -> tmsize_t { return -1; }, seek,
        [](void*) { return 0; }, [](void* self) -> toff_t { return of(self).size(); }, map,
        [](void*, void*, toff_t) {}));
    if (tiff) error.clear();  // It was about a tag that libtiff can do without.
    check(tiff != nullptr);
  }
  TIFF* file = tiff.get();
  const uint32_t blocks = TIFFIsTiled(file) ? TIFFNumberOfTiles(file) : TIFFNumberOfStrips(file);
  for (uint32_t i = 0; i < blocks; ++i) {
    if (TIFFGetStrileOffset(file, i) + TIFFGetStrileByteCount(file, i) > content.size())
      stop_at_cut_image(content);
  }
}

// The pixels lie in blocks, which are strips or tiles. A band is the blocks that hold the same
// rows.
struct TiffLayout {
  int64_t height, width, block_height, block_width, bits, samples;
  int photometric, colours, alpha = EXTRASAMPLE_UNSPECIFIED;
  bool tiled, planar;

  explicit TiffLayout(const TiffFile& file)
      : height(file.field<uint32_t>(TIFFTAG_IMAGELENGTH)),
        width(file.field<uint32_t>(TIFFTAG_IMAGEWIDTH)),
        bits(file.field<uint16_t>(TIFFTAG_BITSPERSAMPLE)),
        samples(file.field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL)),
        photometric(file.field<uint16_t>(TIFFTAG_PHOTOMETRIC)),
        colours(photometric == PHOTOMETRIC_RGB ? 3 : 1),
        tiled(TIFFIsTiled(file.tiff.get())),
        planar(file.field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE) {
    block_height = tiled ? file.field<uint32_t>(TIFFTAG_TILELENGTH)
                         : std::min<int64_t>(height, file.field<uint32_t>(TIFFTAG_ROWSPERSTRIP));
    block_width = tiled ? file.field<uint32_t>(TIFFTAG_TILEWIDTH) : width;
    uint16_t extras = 0, *meanings = nullptr;
    if (TIFFGetField(file.tiff.get(), TIFFTAG_EXTRASAMPLES, &extras, &meanings) && extras)
      alpha = meanings[0];
    // OpenCV writes RGBA so.
    if (file.has_undeclared_samples && photometric == PHOTOMETRIC_RGB)
      alpha = EXTRASAMPLE_UNASSALPHA;
  }

  int64_t blocks_across() const { return (width + block_width - 1) / block_width; }
  bool has_alpha() const { return alpha != EXTRASAMPLE_UNSPECIFIED; }
  int channels() const { return colours + has_alpha(); }
  bool is_grey_or_rgb() const {
    return photometric == PHOTOMETRIC_MINISWHITE || photometric == PHOTOMETRIC_MINISBLACK ||
           photometric == PHOTOMETRIC_RGB;
  }
};

// Makes plain RGBA of a row that has the file's channels at the start of each pixel.
void complete_tiff_row(const TiffLayout& layout, std::vector<uint16_t>& row) {
  constexpr uint32_t kFull = UINT16_MAX;
  for (uint16_t* pixel = row.data(); pixel != row.data() + row.size(); pixel += 4) {
    const uint32_t alpha = layout.has_alpha() ? pixel[layout.colours] : kFull;
    for (int c = 0; c < layout.colours; ++c) {
      if (layout.alpha == EXTRASAMPLE_ASSOCALPHA && alpha)
        pixel[c] = std::min(kFull, (pixel[c] * kFull + alpha / 2) / alpha);
      if (layout.photometric == PHOTOMETRIC_MINISWHITE) pixel[c] = kFull - pixel[c];
    }
    if (layout.colours == 1) pixel[1] = pixel[2] = pixel[0];
    pixel[3] = alpha;
  }
}

// libtiff's own conversion would drop the low 8 bits of 16, and multiply the colours by alpha.
template <class Sample>
void read_tiff_samples(TiffFile& file, const TiffLayout& layout, ImageSink& sink) {
  constexpr int kTo16Bits = sizeof(Sample) == 1 ? 257 : 1;
  TIFF* tiff = file.tiff.get();
  const int64_t planes = layout.planar ? layout.channels() : 1,
                stride = layout.planar ? 1 : layout.samples, across = layout.blocks_across(),
                block_size = layout.block_height * layout.block_width * stride;
  std::vector<Sample> band(planes * across * block_size);
  std::vector<uint16_t> row(4 * layout.width);
  for (int64_t y = 0; y < layout.height; ++y) {
    const int64_t line = y % layout.block_height, bytes = block_size * sizeof(Sample);
    for (int64_t i = 0; line == 0 && i < planes * across; ++i) {
      Sample* block = &band[i * block_size];
      const tmsize_t count =
          layout.tiled
              ? TIFFReadTile(tiff, block, i % across * layout.block_width, y, 0, i / across)
              : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, y, i), block, bytes);
      file.check(count > 0);
    }
    for (int c = 0; c < layout.channels(); ++c) {
      const Sample* plane = &band[layout.planar ? c * across * block_size : c];
      for (int64_t left = 0; left < layout.width; left += layout.block_width, plane += block_size) {
        for (int64_t x = 0; x < std::min(layout.block_width, layout.width - left); ++x)
          row[4 * (left + x) + c] = plane[(line * layout.block_width + x) * stride] * kTo16Bits;
      }
    }
    complete_tiff_row(layout, row);
    sink.add_row(row.data());
  }
}

// Palettes, fewer than 8 bits, YCbCr and CMYK.
void read_tiff_converted(TiffFile& file, const TiffLayout& layout, ImageSink& sink) {
  if (layout.has_alpha()) stop_at_bad_image("alpha needs grey or RGB of 8 or 16 bits");
  TIFFRGBAImage image;
  char reason[1024];
  if (!TIFFRGBAImageBegin(&image, file.tiff.get(), /*stoponerr=*/1, reason))
    stop_at_bad_image(reason);
  const std::unique_ptr<TIFFRGBAImage, decltype(&TIFFRGBAImageEnd)> owner(&image, TIFFRGBAImageEnd);
  image.req_orientation = image.orientation;  // The sink turns it.
  std::vector<uint32_t> band(std::min(layout.block_height, layout.height) * layout.width);
  for (int64_t top = 0; top < layout.height; top += layout.block_height) {
    const int64_t rows = std::min(layout.block_height, layout.height - top);
    image.row_offset = top;
    file.check(TIFFRGBAImageGet(&image, band.data(), layout.width, rows));
    for (int64_t y = 0; y < rows; ++y)
      sink.add_row(reinterpret_cast<const uint8_t*>(&band[y * layout.width]));
  }
}

bool starts_with_preview(const TiffFile& file) {
  uint16_t children = 0;
  uint64_t* offsets = nullptr;
  return (file.field<uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) != 0 &&
         TIFFGetField(file.tiff.get(), TIFFTAG_SUBIFD, &children, &offsets) != 0;
}

}  // namespace

void decode_tiff(std::string_view content, ImageSink& sink) {
  TiffFile file(content);
  const TiffLayout layout(file);
  file.check(layout.block_height > 0 && layout.block_width > 0);
  if (starts_with_preview(file))
    stop("the TIFF file starts with a preview, as a camera's raw file does; export the picture");
  // libtiff would convert it, but to colours that are far off.
  if (layout.photometric == PHOTOMETRIC_CIELAB)
    stop("the TIFF file has Lab colours; save it as RGB");
  if (file.field<uint16_t>(TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT || layout.bits > 16)
    stop("expected a TIFF file of unsigned integers of at most 16 bits; pass others as .npy");
  const bool grey_or_rgb = layout.is_grey_or_rgb();
  if (grey_or_rgb && (layout.samples < layout.channels() || layout.samples > layout.colours + 1))
    stop("expected a TIFF file of grey or RGB, found {} channel(s); pass them as .npy",
         layout.samples);
  sink.start({layout.height, layout.width}, file.field<uint16_t>(TIFFTAG_ORIENTATION));
  // Tiles may be far larger than the picture.
  sink.check_bytes(layout.bits / 8.0 * layout.samples * layout.block_height * layout.block_width *
                   layout.blocks_across());
  if (grey_or_rgb && layout.bits == 8) return read_tiff_samples<uint8_t>(file, layout, sink);
  if (grey_or_rgb && layout.bits == 16) return read_tiff_samples<uint16_t>(file, layout, sink);
  read_tiff_converted(file, layout, sink);
}

}  // namespace rabbet::cli
