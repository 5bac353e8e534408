#include "formats/registry.h"

#include <filesystem>

#include "base/allowance.h"
#include "base/byte_order_mark.h"
#include "base/error.h"
#include "formats/magic.h"
#include "formats/onnx/onnx.h"
#include "formats/package/package.h"
#include "formats/tflite/tflite.h"

namespace rabbet {
namespace {

// The first characters, past a byte-order mark and white space.
std::string_view opening_text(std::span<const std::byte> bytes) {
  const std::string_view text =
      without_utf8_mark({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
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

using Opened = std::shared_ptr<const Source>;

// What is being opened: a file, a folder, or bytes that have no path.
struct Given {
  std::shared_ptr<const File> file;  // Null for a folder.
  std::optional<std::string> path;
  const SourceOptions& options;
};

// A build option leaves a format's reader out.
struct Reader {
  Opened (*open)(const Given&) = nullptr;
  std::string_view if_absent;
};

const Reader kOnnxReader{
#ifdef RABBET_HAS_ONNX
    .open = [](const Given& given) { return open_onnx(given.file, given.path, given.options); },
#endif
    .if_absent =
        "this build reads no ONNX files (RABBET_ONNX is off), and the file is of no other format"};

const Reader kTfliteReader{
#ifdef RABBET_HAS_TFLITE
    .open =
        [](const Given& given) {
          if (!given.file) return open_package_folder(*given.path, given.options);
          if (is_tflite(given.file->head())) return open_tflite(given.file, given.options);
          return open_package_zip(*given.file, given.options);
        },
#endif
    .if_absent = "this build reads no TFLite, circle or nnpackage models (RABBET_TFLITE is off)"};

// ONNX has no magic number, so it takes what is left.
const Reader& reader_of(const File* file) {
  if (!file) return kTfliteReader;
  const File::Range head = file->head();
  if (is_tflite(head) || is_zip(head)) return kTfliteReader;
  if (const std::string_view found = mistaken_for_a_model(head); !found.empty()) {
    fail("expected an ONNX, TFLite or circle model, found {}", found);
  }
  return kOnnxReader;
}

Opened open_given(const Given& given) {
  if (given.file) credit_file(given.file->bytes().size());
  const Reader& reader = reader_of(given.file.get());
  if (!reader.open) refuse("{}", reader.if_absent);
  return reader.open(given);
}

}  // namespace

std::shared_ptr<const Source> open_source(const std::string& path, const SourceOptions& options) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  auto file = is_folder ? nullptr : File::open(path, options.copy_files);
  try {
    return open_given({std::move(file), path, options});
  } catch (const Error& error) {
    fail(error.kind(), "'{}': {}", path, error.what());
  }
}

std::shared_ptr<const Source> open_source(std::span<const std::byte> bytes,
                                          const SourceOptions& options) {
  return open_given({File::copy_of(bytes), std::nullopt, options});
}

}  // namespace rabbet
