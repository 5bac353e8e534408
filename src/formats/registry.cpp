#include "formats/registry.h"

#include <filesystem>

#include "base/allowance.h"
#include "base/error.h"
#include "formats/decoder/exported/exported.h"
#include "formats/decoder/open.h"
#include "formats/encoder/encoder.h"
#include "formats/magic.h"
#include "formats/onnx/onnx.h"
#include "formats/package/package.h"
#include "formats/tflite/tflite.h"

namespace rabbet {
namespace {

namespace fs = std::filesystem;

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

const Reader kWeightsReader{
#ifdef RABBET_HAS_LANGUAGE
    .open =
        [](const Given& given) {
          if (given.file) return open_gguf(given.file, given.path, given.options);
          const Opened encoder = open_encoder_folder(*given.path, given.options);
          return encoder ? encoder : open_hugging_face_folder(*given.path, given.options);
        },
#endif
    .if_absent = "this build reads no GGUF files or Hugging Face folders (RABBET_LANGUAGE is off)"};

const Reader kExportedReader{
#if defined(RABBET_HAS_LANGUAGE) && defined(RABBET_HAS_ONNX)
    .open = [](const Given& given) { return open_exported_decoder(*given.path, given.options); },
#endif
    .if_absent =
        "this build reads no language models in ONNX (RABBET_LANGUAGE or RABBET_ONNX is off)"};

bool holds_file_ending(const fs::path& folder, std::string_view extension) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (entry->path().extension() == extension) return true;
  }
  return false;
}

const Reader& reader_of(const fs::path& folder) {
  const auto has = [&](std::string_view name) {
    std::error_code ignored;
    return exists(symlink_status(folder / name, ignored));
  };
  if (has("metadata/MANIFEST")) return kTfliteReader;
  if (has("genai_config.json")) return kExportedReader;
  if (!has("config.json")) {
    fail(Error::Kind::file,
         "expected a model file, found a folder without an nnpackage's metadata/MANIFEST or a "
         "language model's config.json");
  }
  const bool has_onnx =
      holds_file_ending(folder, ".onnx") || holds_file_ending(folder / "onnx", ".onnx");
  return has_onnx && !holds_file_ending(folder, ".safetensors") ? kExportedReader : kWeightsReader;
}

// ONNX has no magic number, so it takes what is left.
const Reader& reader_of(const File& file) {
  const File::Range head = file.head();
  if (is_gguf(head)) return kWeightsReader;
  if (is_tflite(head) || is_zip(head)) return kTfliteReader;
  if (is_safetensors(head)) {
    fail("a safetensors file holds only weights; open the folder that has it and its config.json");
  }
  if (is_ort(head)) {
    refuse(
        "the file is in ONNX Runtime's own .ort format, which rabbet does not read; open the .onnx "
        "file that it was converted from");
  }
  refuse_lookalike(head, "an ONNX, TFLite, circle or GGUF model");
  return kOnnxReader;
}

Opened open_given(const Given& given) {
  if (given.file) credit_file(given.file->bytes().size());
  const Reader& reader = given.file ? reader_of(*given.file) : reader_of(*given.path);
  if (!reader.open) refuse("{}", reader.if_absent);
  return reader.open(given);
}

}  // namespace

std::shared_ptr<const Source> open_source(const std::string& path, const SourceOptions& options) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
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
