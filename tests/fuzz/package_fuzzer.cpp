// nnpackages. A changed file goes back into the archive, so that its checksum still holds.
#include <zip.h>

#include <memory>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "models.h"

namespace rabbet::fuzz {
namespace {

void mutate_manifest(std::string& text, Dice& dice) {
  const size_t digit = text.find_first_of("0123456789", dice.below(text.size() + 1));
  if (digit == std::string::npos || dice.one_in(3)) return mutate_bytes(text);
  text.replace(
      digit, 1,
      std::to_string(dice.one_in(8) ? dice.integer(0) : static_cast<int64_t>(dice.below(3))));
}

void expect(bool holds) {
  if (!holds) throw std::runtime_error("the archive is damaged");
}

using Files = std::vector<std::pair<std::string, std::string>>;  // Names and contents.
using Source = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using Zip = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Source source_of(std::string_view bytes) {
  return {zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free};
}

Zip open(const Source& source, int flags) {
  Zip zip(zip_open_from_source(source.get(), flags, nullptr), zip_discard);
  expect(zip != nullptr);
  zip_source_keep(source.get());
  return zip;
}

template <class Handle, class Read>
std::string head_of(Handle* handle, Read read) {
  std::string content(1 << 15, 0);
  content.resize(std::max<int64_t>(read(handle, content.data(), content.size()), 0));
  return content;
}

Files unpacked(std::string_view archive) {
  const Source source = source_of(archive);
  const Zip zip = open(source, ZIP_RDONLY);
  Files files;
  for (int64_t i = 0; zip_file_t* file = zip_fopen_index(zip.get(), i, 0); ++i) {
    files.emplace_back(zip_get_name(zip.get(), i, ZIP_FL_ENC_RAW), head_of(file, zip_fread));
    zip_fclose(file);
  }
  expect(!files.empty());
  return files;
}

std::string packed(const Files& files, int method) {
  const Source target = source_of({});
  Zip zip = open(target, ZIP_TRUNCATE);
  for (const auto& [name, content] : files) {
    Source source = source_of(content);
    const int64_t index = zip_file_add(zip.get(), name.c_str(), source.get(), 0);
    expect(index >= 0);
    std::ignore = source.release();
    zip_set_file_compression(zip.get(), index, method, 0);
  }
  expect(zip_close(zip.release()) == 0 && zip_source_open(target.get()) == 0);
  return head_of(target.get(), zip_source_read);
}

void mutate_package(std::string& archive, Dice& dice) {
  Files files = unpacked(archive);
  auto& [name, content] = dice.among(files);
  (name.ends_with("MANIFEST") ? mutate_manifest : mutate_tflite)(content, dice);
  archive = packed(files, dice.one_in(4) ? ZIP_CM_DEFLATE : ZIP_CM_STORE);
}

}  // namespace
}  // namespace rabbet::fuzz

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  return rabbet::fuzz::exercise(data, size);
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  return rabbet::fuzz::mutate(data, size, most, seed, rabbet::fuzz::mutate_package);
}
