#include "formats/package/package.h"

#include <zip.h>

#include <filesystem>

#include "base/allowance.h"
#include "base/error.h"
#include "base/watch.h"
#include "formats/folder.h"
#include "formats/magic.h"
#include "formats/package/joined.h"
#include "formats/tflite/tflite.h"

namespace rabbet {
namespace {

using package::kManifestPath;
// Gives a file by its path in the package.
using FileByPath = std::function<std::shared_ptr<const File>(const std::string&)>;

std::shared_ptr<const Source> open_package(const FileByPath& read, const SourceOptions& options) {
  const package::Manifest manifest = package::read_manifest(*read(std::string(kManifestPath)));
  std::map<std::string, std::shared_ptr<const File>> files;
  return package::join(manifest, [&](size_t model, size_t subgraph) {
    const std::string& path = manifest.models[model];
    std::shared_ptr<const File>& file = files[path];
    if (!file) {
      file = read(path);
      credit_file(file->bytes().size());
    }
    try {
      if (!is_tflite(file->head())) refuse("expected a TFLite or circle model");
      return open_tflite(file, options, subgraph);
    } catch (const Error& error) {
      fail(error.kind(), "'{}': {}", path, error.what());
    }
  });
}

class PackageZip {
 public:
  explicit PackageZip(std::span<const std::byte> bytes) : size_(bytes.size()) {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
    zip_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    const std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    if (zip_) return;
    zip_source_free(source);
    fail("the zip archive is damaged or cut off: {}", reason);
  }

  // The package may lie in a folder of the archive. Gives that folder's path, with its slash.
  std::string root() const {
    std::vector<std::string> roots;
    for (zip_int64_t i = 0; i < zip_get_num_entries(zip_.get(), 0); ++i) {
      const char* entry = zip_get_name(zip_.get(), i, 0);
      std::string name = entry ? entry : "";
      if (name == kManifestPath) return "";
      if (!name.ends_with(fmt::format("/{}", kManifestPath))) continue;
      name.resize(name.size() - kManifestPath.size());
      roots.push_back(name);
    }
    if (roots.size() != 1) {
      fail("expected a model, found a zip archive with {} files named {}; an nnpackage has one",
           roots.size(), kManifestPath);
    }
    return roots[0];
  }

  std::shared_ptr<const File> read(const std::string& path) {
    zip_stat_t stat;
    if (zip_stat(zip_.get(), path.c_str(), 0, &stat) != 0) fail("the archive has no '{}'", path);
    spend_unpacked(stat.size, size_);
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
        zip_fopen_index(zip_.get(), stat.index, 0), zip_fclose);
    if (!file) fail("cannot unpack '{}': {}", path, zip_strerror(zip_.get()));
    // The checksum is tested only on reading past the end.
    const std::shared_ptr<std::byte> bytes = allocate(stat.size + 1);
    constexpr zip_uint64_t kBetweenChecks = 8 << 20;  // So that a long file can be cancelled.
    zip_uint64_t done = 0;
    zip_int64_t got = 0;
    do {
      check_watch();
      got =
          zip_fread(file.get(), bytes.get() + done, std::min(stat.size + 1 - done, kBetweenChecks));
      done += std::max<zip_int64_t>(got, 0);
    } while (got > 0 && done <= stat.size);
    if (got != 0 || done != stat.size) {
      fail("'{}' is damaged in the archive: {}", path, zip_file_strerror(file.get()));
    }
    return std::make_shared<File>(bytes, stat.size);
  }

 private:
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip_{nullptr, zip_discard};
  size_t size_;
};

}  // namespace

std::shared_ptr<const Source> open_package_folder(const std::string& path,
                                                  const SourceOptions& options) {
  const std::filesystem::path root(path);
  if (std::error_code ignored; !std::filesystem::exists(root / kManifestPath, ignored)) {
    fail(Error::Kind::file, "expected a model file, found a folder without an nnpackage's {}",
         kManifestPath);
  }
  const FileByPath read = [&](const std::string& name) {
    return File::open(file_under(root, root / kManifestPath, name, "the package's file"),
                      options.copy_files);
  };
  return open_package(read, options);
}

std::shared_ptr<const Source> open_package_zip(const File& archive, const SourceOptions& options) {
  const std::shared_ptr<const std::byte> bytes = archive.read(archive.bytes());
  PackageZip zip({bytes.get(), archive.bytes().size()});
  return open_package(
      [&, root = zip.root()](const std::string& name) { return zip.read(root + name); }, options);
}

}  // namespace rabbet
