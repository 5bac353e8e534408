#include "formats/source.h"

#include <filesystem>

#include "base/allowance.h"
#include "base/error.h"
#include "formats/onnx/onnx.h"
#include "formats/package/package.h"
#include "formats/tflite/tflite.h"

namespace rabbet {
namespace {

// The first characters, past a byte-order mark and white space.
std::string_view opening_text(std::span<const std::byte> bytes) {
  std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

// What people most often have when they think that they have a model; empty if it is none of it.
std::string_view mistaken_for_a_model(std::span<const std::byte> bytes) {
  if (bytes.empty()) return "an empty file";
  const std::string_view text = opening_text(bytes);
  if (text.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer; run 'git lfs pull' to get the file that it stands for";
  }
  for (const std::string_view tag :
       {"<!DOCTYPE", "<!doctype", "<html", "<HTML", "<head", "<?xml"}) {
    if (text.starts_with(tag)) return "an HTML or XML page; download the raw file instead";
  }
  if (text.starts_with("\x1f\x8b")) return "a gzip archive; unpack it first";
  return {};
}

std::shared_ptr<const Source> open_file(std::shared_ptr<const File> file,
                                        const std::optional<std::string>& path,
                                        const SourceOptions& options) {
  credit_file(file->bytes().size());
  const File::Range head = file->head();
  if (is_tflite(head)) return open_tflite(std::move(file), options);
  if (is_zip(head)) return open_package_zip(*file, options);
  if (const std::string_view found = mistaken_for_a_model(head); !found.empty()) {
    fail("expected an ONNX, TFLite or circle model, found {}", found);
  }
  return open_onnx(std::move(file), path, options);
}

}  // namespace

std::shared_ptr<const Source> Source::entered_by(std::string_view signature) const {
  fail(Error::Kind::argument, "the model has no signature '{}'", signature);
}

std::shared_ptr<const Source> open_source(const std::string& path, const SourceOptions& options) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  auto file = is_folder ? nullptr : File::open(path, options.copy_files);
  try {
    return is_folder ? open_package_folder(path, options)
                     : open_file(std::move(file), path, options);
  } catch (const Error& error) {
    fail(error.kind(), "'{}': {}", path, error.what());
  }
}

std::shared_ptr<const Source> open_source(std::span<const std::byte> bytes,
                                          const SourceOptions& options) {
  return open_file(File::copy_of(bytes), std::nullopt, options);
}

}  // namespace rabbet
