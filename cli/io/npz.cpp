#include <zip.h>

#include "io/messages.h"
#include "io/npy.h"
#include "io/read.h"

namespace rabbet::cli {
namespace {

constexpr std::string_view kNpySuffix = ".npy";

using ZipSource = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using ZipArchive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

ZipSource source_of(std::string_view bytes) {
  ZipSource source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr),
                   zip_source_free);
  if (!source) throw std::bad_alloc();
  return source;
}

ZipArchive open_zip(const ZipSource& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  ZipArchive zip(zip_open_from_source(source.get(), flags, &error), zip_discard);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!zip) stop("the .npz archive is damaged or cut off ({})", reason);
  zip_source_keep(source.get());
  return zip;
}

// Grows with what really comes. False on an error, and past `most` bytes.
template <class Handle, class Read>
bool read_all(Handle* handle, Read read, std::string& content, uint64_t most = UINT64_MAX) {
  char block[kReadBlockBytes];
  zip_int64_t count = 0;
  while (content.size() <= most && (count = read(handle, block, sizeof block)) > 0)
    content.append(block, count);
  return count == 0;
}

uint64_t stated_size(const ZipArchive& zip, zip_int64_t index) {
  zip_stat_t stat{};
  zip_stat_index(zip.get(), index, 0, &stat);
  return stat.size;
}

}  // namespace

void add_entries(NpzEntries& archive, const std::string& name, const Tensor& tensor) {
  if (tensor && tensor.kind() == Tensor::Kind::array)
    archive.emplace_back(name, encode_npy(tensor));
  for (size_t i = 0; i < tensor.items().size(); ++i) {
    const std::string part = tensor.kind() == Tensor::Kind::sequence ? std::to_string(i)
                             : i == 0                                ? "keys"
                                                                     : "values";
    add_entries(archive, fmt::format("{}/{}", name, part), tensor.items()[i]);
  }
}

NpzEntries decode_npz(std::string_view content, int64_t unpacked_limit) {
  const ZipSource source = source_of(content);
  const ZipArchive zip = open_zip(source, ZIP_RDONLY);
  double bytes = 0;
  for (zip_int64_t index = 0; index < zip_get_num_entries(zip.get(), 0); ++index) {
    bytes += static_cast<double>(stated_size(zip, index));
  }
  check_unpacked("the .npz archive", bytes, content.size(), unpacked_limit);
  NpzEntries archive;
  for (zip_int64_t index = 0; index < zip_get_num_entries(zip.get(), 0); ++index) {
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
        zip_fopen_index(zip.get(), index, 0), zip_fclose);
    if (!file) stop("cannot read the .npz archive: {}", zip_strerror(zip.get()));
    std::string_view name = zip_get_name(zip.get(), index, ZIP_FL_ENC_RAW);
    if (!name.ends_with(kNpySuffix))
      stop("expected only .npy files in the archive, found {}", name);
    name.remove_suffix(kNpySuffix.size());
    if (!read_all(file.get(), zip_fread, archive.emplace_back(name, "").second,
                  stated_size(zip, index))) {
      stop("'{}' in the .npz archive is damaged ({})", name, zip_file_strerror(file.get()));
    }
  }
  return archive;
}

std::string encode_npz(const NpzEntries& archive) {
  if (archive.empty()) stop("the outputs hold no array for an .npz file: write a .json file");
  const ZipSource target = source_of({});
  ZipArchive zip = open_zip(target, ZIP_TRUNCATE);
  for (const auto& [name, npy] : archive) {
    const zip_int64_t index = zip_file_add(zip.get(), (name + std::string(kNpySuffix)).c_str(),
                                           source_of(npy).release(), ZIP_FL_OVERWRITE);
    if (index < 0 || zip_set_file_compression(zip.get(), index, ZIP_CM_STORE, 0) < 0) {
      stop("cannot put '{}' in an .npz archive: {}", name, zip_strerror(zip.get()));
    }
  }
  // Both work in memory alone.
  std::string content;
  if (zip_close(zip.release()) < 0 || zip_source_open(target.get()) < 0 ||
      !read_all(target.get(), zip_source_read, content)) {
    throw std::bad_alloc();
  }
  return content;
}

}  // namespace rabbet::cli
