// Stands for formats/tflite and formats/package in a build without them.
#include "formats/tflite/tflite.h"

#include "base/error.h"
#include "formats/package/package.h"

namespace rabbet {
namespace {

[[noreturn]] void absent() {
  refuse("this build reads no TFLite, circle or nnpackage models (RABBET_TFLITE is off)");
}

bool holds(std::span<const std::byte> bytes, size_t at, std::string_view magic) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return at < text.size() && text.substr(at).starts_with(magic);
}

}  // namespace

bool is_tflite(std::span<const std::byte> bytes) {
  return holds(bytes, 4, "TFL3") || holds(bytes, 4, "CIR0");
}
bool is_zip(std::span<const std::byte> bytes) { return holds(bytes, 0, "PK\3\4"); }

std::shared_ptr<const Source> open_tflite(std::shared_ptr<const File>, const SourceOptions&,
                                          size_t) {
  absent();
}
std::shared_ptr<const Source> open_package_folder(const std::string&, const SourceOptions&) {
  absent();
}
std::shared_ptr<const Source> open_package_zip(const File&, const SourceOptions&) { absent(); }

}  // namespace rabbet
